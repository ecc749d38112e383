"""The base of the callbacks that finish a step: probing it, logging it and saving it."""

from typing import Any, override

import lightning as L
import torch

from ethio_lightning.train.module import CtcModule


def is_due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0


def on_any_rank(module: CtcModule, *flags: bool) -> list[bool]:
    """Every rank must call this at the same point, and all get the same answer."""
    if module.trainer.world_size == 1:
        return list(flags)
    counts = module.trainer.strategy.reduce(
        torch.tensor(flags, dtype=torch.int32, device=module.device), reduce_op="sum"
    )
    return [count > 0 for count in counts.tolist()]


class StepCallback(L.Callback):
    """`finish_step` also runs for the step that a run resumes from, and must do only what is still undone."""

    def finish_step(self, module: CtcModule) -> None:
        raise NotImplementedError

    @override
    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self.finish_step(pl_module)

    @override
    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.finish_step(pl_module)

"""The LightningModule: one optimizer step for each batch, with its micro-batches inside."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast, override

import lightning as L
import numpy as np
import torch
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor
from torch.distributed.optim import ZeroRedundancyOptimizer

from ethio_lightning.config import Config
from ethio_lightning.errors import EthioError, require_format
from ethio_lightning.files import Json
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.model.device import autocast
from ethio_lightning.model.gpu import fetch
from ethio_lightning.text.vocabulary import frames_needed
from ethio_lightning.train.augment import augment
from ethio_lightning.train.data import MicroBatch, Step

FORMAT_VERSION = 1
SKIPS_COUNTED_OVER = 100


def warmup_steps(total_steps: int, warmup: float) -> int:
    return math.ceil(total_steps * warmup)


def lr_factor(step: int, total_steps: int, warmup: float) -> float:
    """Linear warm-up and linear decay, step for step as in Transformers."""
    rising, done = warmup_steps(total_steps, warmup), step - 1
    return done / rising if done < rising else max(0.0, (total_steps - done) / max(1, total_steps - rising))


class CtcModule(L.LightningModule):
    def __init__(self, model: AcousticModel, config: Config, total_steps: int, precision: str) -> None:
        super().__init__()
        self.model, self.config, self.total_steps, self.precision = model, config, total_steps, precision
        self.automatic_optimization = False
        self.record: Json = {}
        """The row of `metrics.jsonl` for the last step. It is checkpointed, so a probe that was cut short is redone."""
        self.cut_short = False
        self.skipped_steps: list[int] = []

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        train = self.config.train
        trained = [(name, weight) for name, weight in self.model.named_parameters() if weight.requires_grad]
        top = {name for name, _ in trained if "adapter." in name or "head" in name}
        groups = [
            {"params": weights, "peak_lr": lr}
            for is_top, lr in ((False, train.lr), (True, train.top_lr or train.lr))
            if (weights := [weight for name, weight in trained if (name in top) == is_top])
        ]
        options: Json = {"lr": train.lr, "betas": (0.9, 0.98), "weight_decay": train.weight_decay, "fused": True}
        if train.shard_optimizer and torch.distributed.is_initialized():
            return ZeroRedundancyOptimizer(groups, torch.optim.AdamW, **options)
        return torch.optim.AdamW(groups, **options)

    def loss(self, batch: MicroBatch, draws: tuple[int, ...]) -> Tensor:
        """`draws` seeds every random choice, so a resumed run needs no generator's state."""
        random = np.random.default_rng([self.config.run.seed, *draws])
        generator = torch.cuda.default_generators[self.device.index] if self.on_gpu else torch.default_generator
        for seeded in {torch.default_generator, generator}:
            seeded.manual_seed(int(np.random.SeedSequence([self.config.run.seed, *draws]).generate_state(1)[0]))
        stride = round(self.model.encoder.frame_seconds * 50)
        fewest = [stride * frames_needed(target) for target in batch.targets]
        logits = self.model.top(
            batch.inputs, partial(augment, settings=self.config.augment, fewest=fewest, random=random)
        )
        return self.model.losses(logits, batch.targets).sum() * batch.weight

    @override
    def training_step(self, batch: Step) -> None:
        assert batch.number == self.global_step + 1
        strategy, total = self.trainer.strategy, torch.zeros((), device=self.device)
        for index, micro_batch in enumerate(batch.micro_batches):
            holds_back = index < len(batch.micro_batches) - 1 and isinstance(strategy, ParallelStrategy)
            with cast(ParallelStrategy, strategy).block_backward_sync() if holds_back else nullcontext():
                # Lightning's own autocast casts the weights again for every micro-batch; this one keeps them for
                # the step.
                with autocast(self.device, self.precision):
                    loss = self.loss(micro_batch, (batch.number, self.global_rank, index))
                with torch.autocast(self.device.type, enabled=False):
                    # DDP averages over ranks, and the weights already make a mean over the step's clips.
                    self.manual_backward(loss * self.trainer.world_size)
            total += loss.detach()
        torch.clear_autocast_cache()
        self._update(batch, cast(Tensor, strategy.reduce(total, reduce_op="sum")))

    def _update(self, batch: Step, loss: Tensor) -> None:
        train, optimizer = self.config.train, cast(LightningOptimizer, self.optimizers())
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        if scaler := getattr(self.trainer.precision_plugin, "scaler", None):
            scaler.unscale_(optimizer.optimizer)
        # Lightning refuses to clip for a fused optimizer.
        norm = torch.nn.utils.clip_grad_norm_(weights, train.clip_norm or math.inf)
        figures = fetch(torch.stack([loss, norm]))
        # Fused AdamW skips the step on this flag, with no wait for the device. Gradients are reduced by now, so every
        # rank decides alike.
        adamw: Any = getattr(optimizer.optimizer, "optim", optimizer.optimizer)
        adamw.found_inf = (~norm.isfinite()).float()
        factor = lr_factor(batch.number, self.total_steps, train.warmup)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        optimizer.step()
        # Under DDP the gradients are views of its buckets, and worth keeping; a dropped layer must have none.
        optimizer.zero_grad(set_to_none=self.trainer.world_size == 1 or self.model.layerdrop > 0)
        # The step's one wait. The device still has the update to do while the next step is queued.
        loss_value, norm_value = figures()
        if not math.isfinite(norm_value):
            self.skipped_steps.append(batch.number)
        self.record = {
            "step": batch.number,
            "train/loss": loss_value if math.isfinite(loss_value) else None,
            "train/grad_norm": norm_value if math.isfinite(norm_value) else None,
            "train/lr": train.lr * factor,
            "train/skipped_steps": len(self.skipped_steps),
            "world_size": self.trainer.world_size,
            "precision": self.precision,
        }

    @property
    def just_skipped(self) -> bool:
        return self.skipped_steps[-1:] == [self.global_step]

    def divergence(self) -> EthioError | None:
        """The error to stop with, where gradients keep being non-finite."""
        limit, step = self.config.train.max_skipped_steps, self.global_step
        window = min(step, max(SKIPS_COUNTED_OVER, limit))
        recent = sum(skipped > step - window for skipped in self.skipped_steps[-limit:])
        if not self.just_skipped or (recent < limit and len(self.skipped_steps) < self.total_steps):
            return None
        return EthioError(
            f"Training stopped at step {step}: {recent} of the last {window} steps had non-finite gradients. They were "
            "skipped, and the last good checkpoint is whole. Try train.precision=32-true, "
            "or a lower train.lr in a new run.dir."
        )

    def _frozen_weights(self) -> dict[str, Tensor]:
        frozen = self.model.frozen_modules()
        return {
            f"{prefix}.{name}": weight.detach()
            for prefix, module in self.named_modules()
            if module in frozen
            for name, weight in module.named_parameters(recurse=False)
        }

    @override
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A frozen bottom is in the encoder's own files, whose digest the run folder holds.
        for name in self._frozen_weights():
            del checkpoint["state_dict"][name]
        state = {"record": dict(self.record), "skipped_steps": list(self.skipped_steps)}
        checkpoint["ethio"] = {"format_version": FORMAT_VERSION} | state

    @override
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint.get("ethio", {})
        require_format(state.get("format_version"), FORMAT_VERSION, Path(str(self.trainer.ckpt_path)))
        checkpoint["state_dict"] |= self._frozen_weights()
        self.record, self.skipped_steps = state["record"], state["skipped_steps"]
        if not getattr(self.trainer.precision_plugin, "scaler", None) or not checkpoint.get("MixedPrecision"):
            # A run may move between fp16, whose loss scale is saved here, and precisions that have none.
            checkpoint.pop("MixedPrecision", None)

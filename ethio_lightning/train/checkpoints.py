"""Saving: whole or not at all, and off the training thread."""

import pickle
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, override

import torch
from lightning.pytorch.plugins import CheckpointIO
from lightning_utilities.core.apply_func import apply_to_collection

from ethio_lightning.errors import EthioError, first_line
from ethio_lightning.files import Json, replacing, sync
from ethio_lightning.model import store
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.signals import StopRequest
from ethio_lightning.train.callback import StepCallback, is_due, on_any_rank
from ethio_lightning.train.folder import RunFolder
from ethio_lightning.train.module import CtcModule


def _snapshot(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True)


def _require_finite(weights: Iterable[torch.Tensor]) -> None:
    if not all(weight.isfinite().all() for weight in weights):
        raise EthioError("The weights are no longer finite, and were not saved. Lower train.lr, in a new run.dir.")


class Writer:
    """Writes in the order asked, so a checkpoint never claims a best model that is not on the disk."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "writer")
        self._pending: list[Future[None]] = []

    def submit(self, write: Callable[[], None]) -> None:
        earlier = list(self._pending)

        def after_earlier() -> None:
            for future in earlier:
                future.result()
            write()

        self._pending.append(self._thread.submit(after_earlier))

    def check(self, *, wait: bool = False) -> None:
        """Raise the error of a write that failed."""
        while self._pending and (wait or self._pending[0].done()):
            self._pending.pop(0).result()

    def make_room(self) -> None:
        """Wait until at most one write is left, so that a slow disk does not fill the memory with copies."""
        while len(self._pending) > 1:
            self._pending.pop(0).result()

    def close(self) -> None:
        self._thread.shutdown()


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own stages in TMPDIR, where a kill can destroy the last checkpoint, and hides a failed write."""

    def __init__(self, writer: Writer, metrics: Path) -> None:
        self.writer, self.metrics = writer, metrics

    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        copy = apply_to_collection(checkpoint, torch.Tensor, _snapshot)

        def write() -> None:
            _require_finite(copy["state_dict"].values())
            with replacing(Path(path)) as draft, draft.open("wb") as file:
                if self.metrics.exists():
                    sync(self.metrics)
                try:
                    torch.save(copy, file)
                except RuntimeError as error:
                    # torch reports a full disk as a fault of its zip writer.
                    raise (
                        error.__context__ if isinstance(error.__context__, OSError) else OSError(first_line(error))
                    ) from error

        self.writer.submit(write)

    @override
    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        try:
            return dict(torch.load(path, "cpu", weights_only=True))
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise EthioError(
                f"{path} does not load ({first_line(error)}). Restore it, or use a new run.dir."
            ) from error

    @override
    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)


class BestModel:
    """Keeps `model/` at the lowest validation score, or at the latest step where there is no validation split."""

    def __init__(self, model: AcousticModel, folder: Path, notes: Json, writer: Writer) -> None:
        self.model, self.folder, self.notes, self.writer = model, folder, notes, writer
        self.standing = store.read_standing(folder)

    def offer(self, standing: Json) -> None:
        best, score = self.standing.get("score"), standing["score"]
        if best is not None and score is not None and score > best:
            return
        self.standing = standing
        self.writer.make_room()
        frozen = {name for name, weight in self.model.stock.named_parameters() if not weight.requires_grad}
        weights = {
            name: weight.cpu() if name in frozen else _snapshot(weight)
            for name, weight in self.model.stock_weights().items()
        }

        def write() -> None:
            _require_finite(weight for name, weight in weights.items() if name not in frozen)
            store.save_model(self.model, weights, self.folder, self.notes, standing)

        self.writer.submit(write)


class Checkpointer(StepCallback):
    """Saves by steps and by the clock, and is the one place where a run ends: all ranks at the same step."""

    def __init__(self, run: RunFolder, writer: Writer, stop: StopRequest) -> None:
        self.run, self.writer, self.stop = run, writer, stop
        self.interrupted = False
        self._saved_at = time.monotonic()
        self._saved: Json | None = None

    def _save(self, module: CtcModule) -> None:
        if module.record != self._saved:
            self.writer.make_room()
            module.trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
            self._saved, self._saved_at = dict(module.record), time.monotonic()

    @override
    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._saved = dict(pl_module.record)

    @override
    def finish_step(self, module: CtcModule) -> None:
        step, trainer, config = module.global_step, module.trainer, module.config
        self.writer.check()
        minutes = config.checkpoint.every_minutes
        overdue = trainer.is_global_zero and 0 < 60 * minutes <= time.monotonic() - self._saved_at
        told_to_stop, overdue = on_any_rank(module, self.stop.due(), overdue)
        if (module.record != self._saved or step == module.total_steps) and (error := module.divergence()):
            if on_any_rank(module, trainer.is_global_zero and not self.run.checkpoint.exists())[0]:
                self._save(module)
            self.writer.check(wait=True)
            trainer.strategy.barrier()
            raise error
        at_end = step >= min(module.total_steps, config.train.stop_at_step or module.total_steps)
        # Weights that have just given a non-finite gradient may be the start of a divergence.
        periodic = (overdue or is_due(step, config.checkpoint.every_steps)) and not module.just_skipped
        if told_to_stop or at_end or periodic:
            self._save(module)
        if told_to_stop or at_end:
            self.writer.check(wait=True)
            trainer.strategy.barrier()
            finished = step == module.total_steps and "validation/score" in module.record
            self.interrupted = told_to_stop and not finished
            trainer.should_stop = True

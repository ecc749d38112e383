"""`metrics.jsonl`, the record of a run, and the progress bar."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, override

import lightning as L

from ethio_lightning.files import Json, append_log, read_log, write_jsonl
from ethio_lightning.progress import Bar, say
from ethio_lightning.signals import StopRequest
from ethio_lightning.train.callback import StepCallback, is_due
from ethio_lightning.train.data import Step
from ethio_lightning.train.folder import RunFolder
from ethio_lightning.train.memory import peak_memory_gb
from ethio_lightning.train.module import CtcModule


class Stopwatch(L.Callback):
    """First among the callbacks: what it times is the step and the wait for its data, not probes or saves."""

    def __init__(self, stop: StopRequest) -> None:
        self.stop = stop
        self.idle_since = self._started = time.perf_counter()
        self._waited = 0.0

    @override
    def on_train_batch_start(self, trainer: L.Trainer, pl_module: Any, batch: Step, batch_idx: int) -> None:
        self._started = time.perf_counter()
        self._waited = self._started - self.idle_since

    @override
    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Step, batch_idx: int) -> None:
        seconds = time.perf_counter() - self._started + self._waited
        self.stop.made_progress = True
        pl_module.record |= {
            "train/audio_seconds": batch.seconds,
            "train/step_seconds": round(seconds, 5),
            "train/throughput": round(batch.seconds / seconds, 2),
            "train/data_wait_seconds": round(self._waited, 5),
            "train/peak_memory_gb": peak_memory_gb(pl_module.device),
        }


class RestartStopwatch(StepCallback):
    """Last among the callbacks."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch = stopwatch

    @override
    def finish_step(self, module: CtcModule) -> None:
        self.stopwatch.idle_since = time.perf_counter()


class MetricsLog(StepCallback):
    """On rank 0. Each step is in the file once: on a restart, rows past the checkpoint go."""

    def __init__(self, run: RunFolder, mirror: Callable[[Json], None], exits: ExitStack) -> None:
        self.run, self.mirror, self.exits = run, mirror, exits
        self._bar: Bar | None = None
        self._throughput = 0.0

    @override
    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        step, rows = trainer.global_step, list(read_log(self.run.metrics))
        logged = any(row["step"] == step for row in rows)
        rows = [row for row in rows if row["step"] < step]
        rows += [pl_module.record] if step and (logged or self._is_logged(pl_module)) else []
        write_jsonl(self.run.metrics, rows)
        for row in rows[: -1 if pl_module.cut_short else None]:
            self.mirror(row)
        if 0 < step < pl_module.total_steps:
            say(f"Resuming after step {step:,}.")
        self._bar = self.exits.enter_context(Bar("Training", pl_module.total_steps, step))

    @staticmethod
    def _is_logged(module: CtcModule) -> bool:
        evaluated = "probe/wer" in module.record or "validation/score" in module.record
        return evaluated or module.just_skipped or is_due(module.global_step, module.config.train.log_every_steps)

    @override
    def finish_step(self, module: CtcModule) -> None:
        record = module.record
        if self._is_logged(module):
            append_log(self.run.metrics, [record])
            # W&B takes a step once, so one whose probe was cut short waits for the restart.
            if not module.cut_short:
                self.mirror(record)
        self._throughput += (record["train/throughput"] - self._throughput) * (0.1 if self._throughput else 1)
        loss = "non-finite" if record["train/loss"] is None else f"{record['train/loss']:.3f}"
        assert self._bar
        self._bar.advance(1, f"step {record['step']:,}, loss {loss}, {self._throughput:,.0f}x real time")

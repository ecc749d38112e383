"""`ethio check`: find in a minute what would otherwise fail after hours in a queue."""

import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ethio_lightning.config import Config
from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.plan import micro_batches
from ethio_lightning.errors import EthioError
from ethio_lightning.files import writing
from ethio_lightning.model.build import encoder_folder
from ethio_lightning.model.device import DTYPES, autocast, choose_device, choose_precision, device_name, total_memory
from ethio_lightning.progress import clock
from ethio_lightning.train.corpus import open_shards
from ethio_lightning.train.data import MicroBatch
from ethio_lightning.train.folder import RunFolder
from ethio_lightning.train.memory import peak_memory_gb
from ethio_lightning.train.setup import Setup, contents_of

_TIMING_SECONDS = 10
_FORWARD_SHARE = 1 / 3


class _Checks:
    def __init__(self, config: Config) -> None:
        self.config, self.run = config, RunFolder(Path(config.run.dir))
        self.existing = next(filter(Path.exists, [self.run.path, *self.run.path.absolute().parents]))

    def shards(self) -> str:
        self.folders = open_shards(self.config)
        for shards in self.folders:
            shards.verify()
        return f"{sum(len(shards.manifest['shards']) for shards in self.folders)} match their SHA-256"

    def weights(self) -> str:
        return "on this machine" if encoder_folder(self.config.model, download=False) else "random; nothing to fetch"

    def device(self) -> str:
        device = choose_device(self.config.train.accelerator)
        precision = choose_precision(self.config.train.precision, device)
        return f"{device_name(device)}, {total_memory(device) / 1e9:.0f} GB, {precision}, torch {torch.__version__}"

    def folder(self) -> str:
        with writing(self.run.path), tempfile.TemporaryFile(dir=self.existing) as file:
            file.write(b"ethio")
        return f"{self.run.path} is writable"

    def recipe(self) -> str:
        contents = contents_of(self.config, self.folders)
        self.run.require_same(self.config, contents)
        self.setup = Setup.of(self.config, self.folders, contents)
        self.optimizer = self.setup.module.to(self.setup.device).configure_optimizers()
        return " ".join(self.setup.describe().splitlines())

    def space(self) -> str:
        module, data = self.setup.module, self.setup.data
        # A checkpoint and a model each, and the draft of either beside it.
        needed = 2 * sum(weight.numel() * (16 if weight.requires_grad else 4) for weight in module.parameters())
        if data.cache and not self.config.data.cache_dir:
            frame_bytes = module.model.stock.config.hidden_size * DTYPES[module.precision].itemsize
            needed += int(data.plan.lengths.sum() / SAMPLE_RATE * 50 * frame_bytes)
        held = sum(path.stat().st_size for path in self.run.path.rglob("*") if path.is_file())
        free = shutil.disk_usage(self.existing).free
        summary = (
            f"the run needs {needed / 1e9:.2f} GB, and {(free + held) / 1e9:.2f} GB is there (quotas are not seen)"
        )
        if needed > free + held:
            raise EthioError(f"{summary}. Free some space, or choose another run.dir.")
        return summary

    def _train_on(self, batches: list[MicroBatch]) -> tuple[float, float]:
        """Seconds in the frozen bottom, and in the rest of a step."""
        module, device = self.setup.module, self.setup.device
        started, frozen = time.perf_counter(), 0.0
        for batch in batches:
            with autocast(device, module.precision):
                before = time.perf_counter()
                inputs = module.model.bottom(batch.inputs.to(device))
                inputs.values[0, ...].sum().item()
                frozen += time.perf_counter() - before
                loss = module.loss(replace(batch, inputs=inputs), (0,))
            loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()
        return frozen, time.perf_counter() - started - frozen

    def worst_batch(self) -> str:
        data, budget = self.setup.data, self.setup.budget.micro_batch_seconds
        longest = np.argsort(-data.plan.lengths)[: data.plan.batch_size].tolist()
        worst = micro_batches(longest, data.plan.lengths, budget * SAMPLE_RATE)[0]
        try:
            # Twice, since the optimizer's state exists only after a step.
            for _ in range(2):
                self._train_on([data.load(worst, 1.0)])
        except torch.OutOfMemoryError as error:
            raise EthioError(f"it does not fit. Set train.micro_batch_seconds below {budget:g}.") from error
        seconds = data.plan.lengths[worst].sum() / SAMPLE_RATE
        return f"{len(worst)} clips, {seconds:.0f} s of audio, fit in {peak_memory_gb(self.setup.device):.1f} GB"

    def duration(self) -> str:
        data, config, steps = self.setup.data, self.config, self.setup.module.total_steps
        audio = frozen = trained = 0.0
        for number in range(1, 11):
            step = data.load_step(number)
            sample = step.micro_batches[:2]
            in_bottom, in_top = self._train_on(sample)
            share = sum(len(batch.inputs.values) for batch in sample) / sum(
                len(batch.inputs.values) for batch in step.micro_batches
            )
            audio, frozen, trained = audio + share * step.seconds, frozen + in_bottom, trained + in_top
            if frozen + trained > _TIMING_SECONDS:
                break
        corpus = data.plan.lengths.sum() / SAMPLE_RATE
        held_out = sum(row["samples"] or 0 for _, row in data.corpus.validation) / SAMPLE_RATE
        probed = held_out * min(1, (config.probe.clips or np.inf) / max(1, len(data.corpus.validation)))
        decoded = sum(
            seconds * (steps // every)
            for seconds, every in ((held_out, config.validate.every_steps), (probed, config.probe.every_steps))
            if every
        )
        heard = corpus * steps / data.plan.steps_per_epoch + _FORWARD_SHARE * decoded
        total = (heard * trained + (corpus + held_out) * frozen) / audio
        return f"about {clock(total)} on one such device, at {audio / trained:,.0f}x real time"


def check(config: Config) -> bool:
    """Print a line for each check. The later ones need all the first four to pass."""

    def passes(test: Callable[[], str]) -> bool:
        title = test.__name__.replace("_", " ")
        try:
            print(f"ok    {title}: {test()}", flush=True)
        except EthioError as error:
            print(f"FAIL  {title}: {error}", flush=True)
            return False
        return True

    checks = _Checks(config)
    first = [passes(test) for test in (checks.shards, checks.weights, checks.device, checks.folder)]
    return all(first) and all(map(passes, (checks.recipe, checks.space, checks.worst_batch, checks.duration)))

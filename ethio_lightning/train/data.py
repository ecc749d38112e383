"""The DataModule: one Lightning batch is one optimizer step, read ahead by threads.

Threads rather than processes: FLAC and the filterbanks release the GIL, and Slurm's signals cannot kill a thread.
"""

import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, override

import lightning as L
import torch

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.plan import StepPlan, micro_batches, share_of_rank
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.model.packed import Packed
from ethio_lightning.threads import ahead
from ethio_lightning.train.cache import FeatureCache
from ethio_lightning.train.corpus import Corpus

_CLIPS_AT_ONCE = {"cpu": 1, "cuda": 8}
"""One clip stays in the CPU's cache. But a GPU waits whenever a loader holds the GIL, so there fewer calls win."""


@dataclass(frozen=True)
class MicroBatch:
    inputs: Packed
    """The model's inputs or, with a frozen bottom, its cached output."""
    targets: list[list[int]]
    weight: float
    """Of each clip's loss in the step's mean."""

    def to(self, device: torch.device) -> Self:
        return replace(self, inputs=self.inputs.to(device))


@dataclass(frozen=True)
class Step:
    number: int
    micro_batches: list[MicroBatch]
    seconds: float
    """Of audio, over all ranks."""


class StepData(L.LightningDataModule):
    def __init__(
        self, corpus: Corpus, model: AcousticModel, plan: StepPlan, budget_seconds: float, cache: FeatureCache | None
    ) -> None:
        super().__init__()
        self.corpus, self.model, self.plan, self.budget_seconds, self.cache = corpus, model, plan, budget_seconds, cache

    def load(self, indices: Sequence[int], weight: float) -> MicroBatch:
        clips, inputs = [self.corpus.clip(index) for index in indices], []
        targets = [self.corpus.target(self.model, shards.read_row(place)) for shards, place in clips]
        at_once = 1 if self.cache else _CLIPS_AT_ONCE[self.model.device.type]
        for group in itertools.batched(clips, at_once, strict=False):
            cached = self.cache and self.cache.get(group[0][1]["audio_sha256"])
            inputs.append(cached or self.model.inputs(*(shards.read(place) for shards, place in group)))
        joined = Packed.join(inputs)
        if self.model.device.type == "cuda":
            with torch.cuda.device(self.model.device):
                joined = joined.holding(joined.values.pin_memory())
        return MicroBatch(joined, targets, weight)

    def load_step(self, number: int, rank: int = 0, world_size: int = 1) -> Step:
        clips = self.plan.clips(number)
        lengths = self.plan.lengths[clips]
        groups = micro_batches(share_of_rank(lengths, rank, world_size), lengths, self.budget_seconds * SAMPLE_RATE)
        loaded = [self.load(clips[group].tolist(), 1 / len(clips)) for group in groups]
        # A rank with no clip must still take part in the reduction of gradients.
        return Step(
            number, loaded or [self.load([int(clips[lengths.argmin()])], 0.0)], float(lengths.sum() / SAMPLE_RATE)
        )

    def steps(self, first: int, rank: int = 0, world_size: int = 1) -> Iterator[Step]:
        spare_cores = max(1, min(8, (os.process_cpu_count() or 1) - 1, torch.get_num_threads()))
        workers = self.corpus.config.data.workers or (spare_cores if self.model.device.type == "cuda" else 1)
        pool = ThreadPoolExecutor(workers, "loader", torch.set_num_threads, (1,))
        return ahead(partial(self.load_step, rank=rank, world_size=world_size), itertools.count(first), pool, workers)

    @override
    def train_dataloader(self) -> Iterator[Step]:
        assert self.trainer
        return self.steps(self.trainer.global_step + 1, self.trainer.global_rank, self.trainer.world_size)

    @override
    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Step:
        return replace(batch, micro_batches=[micro_batch.to(device) for micro_batch in batch.micro_batches])

"""Everything that a recipe decides before step 1. `ethio train` and `ethio check` share it."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from ethio_lightning.config import Config
from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.plan import StepPlan
from ethio_lightning.data.shards import Shards
from ethio_lightning.files import Json, digest, sha256
from ethio_lightning.model import gpu, store
from ethio_lightning.model.build import RANDOM_ENCODERS, build_model, encoder_folder
from ethio_lightning.model.device import choose_device, choose_precision, tune_cpu
from ethio_lightning.ranks import Rank
from ethio_lightning.train.cache import FeatureCache
from ethio_lightning.train.corpus import Corpus
from ethio_lightning.train.data import StepData
from ethio_lightning.train.memory import Budget, plan_memory
from ethio_lightning.train.module import CtcModule
from ethio_lightning.train.strategy import with_own_launch

_TOO_SMALL_FOR_THREADS = 2_000_000
"""Weights. A smaller model's threads would spend their time waiting for the one that the loader has displaced."""
_CLIPS_FOR_PRIOR = 1000
_WORTH_COMPILING = 6e6
"""Seconds of audio times trained layers: from about here, compiling should save more than it costs (estimated)."""


def contents_of(config: Config, folders: list[Shards]) -> Json:
    """What the recipe's paths hold, so that they may move and may not change."""
    folder = encoder_folder(config.model)
    encoder = [store.weights_digest(folder), sha256(folder / "config.json")] if folder else config.model.encoder
    return {"data.shards": [shards.digest for shards in folders], "model.encoder": digest(encoder)}


@dataclass(frozen=True)
class Setup:
    rank: Rank
    device: torch.device
    module: CtcModule
    data: StepData
    budget: Budget

    @classmethod
    def of(cls, config: Config, folders: list[Shards], contents: Json) -> Self:
        rank, train = Rank.of_this_process(), config.train
        device = choose_device(train.accelerator, rank.local_index)
        rank = with_own_launch(rank, train, device)
        ranks_on_node = rank.world_size // rank.nodes
        tune_cpu(ranks_on_node)
        precision = choose_precision(train.precision, device)
        corpus = Corpus(config, folders)
        model = build_model(config.model, config.run.seed, corpus.languages, corpus.new_letters())
        if device.type == "cpu" and sum(weight.numel() for weight in model.parameters()) < _TOO_SMALL_FOR_THREADS:
            torch.set_num_threads(1)
        corpus.leave_out_unusable(model)
        if config.model.prior_bias and not config.model.keep_head:
            sample = np.arange(0, len(corpus.lengths), -(-len(corpus.lengths) // _CLIPS_FOR_PRIOR))
            targets = [
                corpus.target(model, shards.read_row(place)) for shards, place in map(corpus.clip, sample.tolist())
            ]
            model.start_head_at_prior(targets, int(model.encoder.output_lengths(corpus.lengths[sample]).sum()))
        plan = StepPlan(corpus.lengths, train.batch_size, config.run.seed, corpus.weights())
        total_steps = train.max_steps
        if train.max_epochs:
            total_steps = min(
                total_steps, math.ceil(train.max_epochs * math.ceil(corpus.clips_per_epoch() / train.batch_size))
            )
        work = total_steps * train.batch_size * corpus.lengths.mean() / SAMPLE_RATE
        work *= (len(model.encoder.layers) - model.frozen_layers) / rank.world_size
        # Compiled sums are ordered by timing trials, so two compilations may round differently.
        compiles = (work > _WORTH_COMPILING and not train.deterministic) if train.compile is None else train.compile
        if compiles and gpu.has_kernels(device):
            gpu.compile_layers(model.encoder.layers)
        sharing = ranks_on_node if device.type == "cpu" else 1
        budget = plan_memory(model, train, device, precision, plan.lengths.max() / SAMPLE_RATE, sharing)
        model.checkpointed_layers = budget.checkpointed_layers
        cache = None
        if model.frozen_layers:
            root = Path(config.data.cache_dir or Path(config.run.dir, "cache"))
            # Random weights follow from the seed and from the shape of the whole model.
            drawn = [config.run.seed, asdict(config.model)] if config.model.encoder in RANDOM_ENCODERS else []
            cache = FeatureCache(root, model, digest([contents["model.encoder"], drawn]), precision)
        data = StepData(corpus, model, plan, budget.micro_batch_seconds, cache)
        return cls(rank, device, CtcModule(model, config, total_steps, precision), data, budget)

    def describe(self) -> str:
        corpus, module = self.data.corpus, self.module
        trained = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
        lines = [
            f"{len(corpus.usable):,} train clips ({corpus.lengths.sum() / SAMPLE_RATE / 3600:.2f} h) in "
            f"{', '.join(corpus.languages)}; {module.total_steps:,} steps of {module.config.train.batch_size} clips.",
            f"Training {trained / 1e6:.1f}M weights on {self.rank.world_size} x {self.device.type} in "
            f"{module.precision}; "
            f"micro-batches of up to {self.budget.micro_batch_seconds:g} s; "
            f"{self.budget.checkpointed_layers} layers recomputed.",
        ]
        if corpus.left_out:
            lines.append(f"Left out of training: {corpus.describe_left_out()}.")
        if not corpus.validation:
            lines.append("There is no validation split, so nothing is probed and the latest model is kept.")
        return "\n".join(lines)

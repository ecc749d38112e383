"""`ethio train`."""

import gc
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, override

import lightning as L
import numpy as np
import torch

from ethio_lightning import __version__
from ethio_lightning.config import Config
from ethio_lightning.errors import EthioError, first_line
from ethio_lightning.files import Json, claim, digest
from ethio_lightning.model.device import autocast
from ethio_lightning.progress import say
from ethio_lightning.ranks import Rank
from ethio_lightning.signals import StopRequest
from ethio_lightning.train.callback import on_any_rank
from ethio_lightning.train.checkpoints import AtomicCheckpointIO, BestModel, Checkpointer, Writer
from ethio_lightning.train.corpus import open_shards
from ethio_lightning.train.data import StepData
from ethio_lightning.train.folder import RunFolder, settings_but_lid_token
from ethio_lightning.train.metrics import MetricsLog, RestartStopwatch, Stopwatch
from ethio_lightning.train.module import warmup_steps
from ethio_lightning.train.probe import Probe, Validation, balanced_subset
from ethio_lightning.train.setup import Setup, contents_of
from ethio_lightning.train.strategy import make_trainer
from ethio_lightning.train.tracking import Mirror

_CLIPS_FOR_STATISTICS = 32


class _StoppedEarlyError(Exception):
    pass


class _FillCache(L.Callback):
    def __init__(self, data: StepData, stop: StopRequest) -> None:
        self.data, self.stop = data, stop

    @override
    def on_fit_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        data, cache = self.data, self.data.cache
        assert cache
        # A short run on a large corpus needs only the clips that it draws.
        drawn = np.unique(np.concatenate([data.plan.clips(step + 1) for step in range(pl_module.total_steps)])).tolist()
        share = [*map(data.corpus.clip, drawn), *data.corpus.validation][trainer.global_rank :: trainer.world_size]
        filled = cache.fill(share, self.stop, visible=trainer.is_global_zero)
        if on_any_rank(pl_module, not filled)[0]:
            raise _StoppedEarlyError
        cache.scan()
        if trainer.ckpt_path is None and not pl_module.config.model.keep_head:
            sample = data.load(drawn[:: max(1, len(drawn) // _CLIPS_FOR_STATISTICS)], 0.0).inputs.to(pl_module.device)
            with autocast(pl_module.device, pl_module.precision):
                for weight in data.model.standardise_last_layer(sample):
                    weight.data.copy_(trainer.strategy.broadcast(weight.data.cpu()))


@contextmanager
def _explaining_faults(setup: Setup) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise EthioError(
            "The device ran out of memory. Set train.micro_batch_seconds below "
            f"{setup.budget.micro_batch_seconds:g}, or "
            f"train.checkpointed_layers above {setup.budget.checkpointed_layers}, and run the command again."
        ) from error
    except RuntimeError as error:
        if setup.rank.world_size == 1 or not (
            isinstance(error, torch.distributed.DistError) or re.search("gloo|NCCL", str(error))
        ):
            raise
        frozen = re.search("timed out|timeout", str(error), re.IGNORECASE)
        cause = (
            f"was silent for train.timeout_seconds={setup.module.config.train.timeout_seconds:g}" if frozen else "died"
        )
        raise EthioError(
            f"Rank {setup.rank.index} stopped because another rank {cause}. The same command resumes from the last "
            f"checkpoint. ({first_line(error)})"
        ) from error


def _facts(setup: Setup, contents: Json) -> Json:
    module, corpus = setup.module, setup.data.corpus
    return {
        "package_version": __version__,
        "contents": contents,
        "total_steps": module.total_steps,
        "warmup_steps": warmup_steps(module.total_steps, module.config.train.warmup),
        "languages": corpus.languages,
        "synthetic": any(shards.manifest["synthetic"] for shards in corpus.folders),
        "train_clips": len(corpus.usable),
        "validation_clips": len(corpus.validation),
        "left_out": dict(corpus.left_out),
    }


def _model_notes(setup: Setup) -> Json:
    config, corpus = setup.module.config, setup.data.corpus
    encoder = config.model.encoder
    earlier = getattr(setup.module.model.stock.config, "ethio", {})
    corpora = [*earlier.get("corpora", []), *(shards.name for shards in corpus.folders)]
    return {
        "encoder": earlier.get("encoder") or (Path(encoder).name if Path(encoder).is_dir() else encoder),
        "corpora": list(dict.fromkeys(corpora)),
        "languages": corpus.languages,
        "policy": config.text.policy,
        "synthetic": any(shards.manifest["synthetic"] for shards in corpus.folders),
        "settings_digest": digest(settings_but_lid_token(config)),
        "lid_token": config.model.lid_token,
        "precision": "32-true" if config.train.precision == "32-true" else "auto",
    }


def train(config: Config, stop: StopRequest | None = None, callbacks: Sequence[L.Callback] = ()) -> bool:
    """Train or resume. False if a signal stopped it early, with its work saved."""
    stop, run = stop or StopRequest(), RunFolder(Path(config.run.dir))
    leads = Rank.of_this_process().index == 0
    if config.train.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    folders = open_shards(config)
    contents = contents_of(config, folders)
    with ExitStack() as exits:
        if leads:
            exits.enter_context(claim(run.path))
            run.require_same(config, contents)
        if config.data.stage_dir:
            folders = [shards.staged(Path(config.data.stage_dir)) for shards in folders]
        setup = Setup.of(config, folders, contents)
        module, data, writer, stopwatch = setup.module, setup.data, Writer(), Stopwatch(stop)
        validation, cache = data.corpus.validation, data.cache
        best = BestModel(module.model, run.model, _model_notes(setup), writer)
        checkpointer = Checkpointer(run, writer, stop)
        # The order matters: a step is scored, then logged, then saved.
        ordered: list[L.Callback] = [*([_FillCache(data, stop)] if cache else []), stopwatch, *callbacks]
        ordered += [Probe(balanced_subset(validation, config.probe.clips), cache, stop)] if validation else []
        ordered.append(Validation(validation, cache, stop, best.offer))
        if leads:
            run.record(config, _facts(setup, contents))
            say(setup.describe())
            mirror = Mirror(run, config.wandb)
            exits.callback(lambda: mirror.close(patience=3 if stop.signal else 60))
            ordered.append(MetricsLog(run, mirror.send, exits))
        exits.callback(writer.close)
        ordered += [checkpointer, RestartStopwatch(stopwatch)]
        io = AtomicCheckpointIO(writer, run.metrics)
        trainer = make_trainer(config.train, setup.rank, setup.device, module.precision, io, ordered)
        # A full collection walks every object of torch and Transformers, while the GPU waits.
        gc.freeze()
        exits.callback(gc.unfreeze)
        try:
            with _explaining_faults(setup):
                trainer.fit(module, datamodule=data, ckpt_path=run.checkpoint if run.checkpoint.exists() else None)
        except _StoppedEarlyError:
            checkpointer.interrupted = True
    if leads:
        step = trainer.global_step
        if checkpointer.interrupted or step < module.total_steps:
            say(f"Stopped after step {step:,}, with everything saved. The same command goes on from there.")
        else:
            run.finished.touch()
            chosen = best.standing.get("step", step)
            print(f"Finished {step:,} steps. The best model, from step {chosen:,}, is {run.model}")
            if not chosen:
                say("No step did better on validation than the model that it began with, so that one is kept.")
    return not checkpointer.interrupted

"""Setting Lightning up for the processes that the launcher started, or for starting its own."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import override

import lightning as L
import torch
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.plugins import CheckpointIO, MixedPrecision, Precision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

from ethio_lightning.config import TrainConfig
from ethio_lightning.errors import EthioError
from ethio_lightning.ranks import Rank


class _SlurmTasks(SLURMEnvironment):
    """Each task finds its own device, so tasks may be spread over nodes in any way."""

    @staticmethod
    @override
    def _validate_srun_variables() -> None:
        pass

    @override
    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


def with_own_launch(rank: Rank, settings: TrainConfig, device: torch.device) -> Rank:
    """With no launcher, this machine runs `train.devices` ranks: by default one for each GPU."""
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    if rank.launcher:
        if settings.devices not in {None, rank.world_size // rank.nodes}:
            raise EthioError(f"train.devices={settings.devices}, but {rank.launcher} decides that here. Leave it out.")
        return rank
    if gpus and (settings.devices or 0) > gpus:
        raise EthioError(f"train.devices={settings.devices}, but torch sees {gpus} GPUs.")
    return replace(rank, world_size=settings.devices or gpus or 1)


def _strategy(
    settings: TrainConfig, rank: Rank, device: torch.device, io: CheckpointIO, precision: Precision
) -> Strategy:
    if rank.world_size == 1:
        return SingleDeviceStrategy(device, checkpoint_io=io, precision_plugin=precision)
    environment: ClusterEnvironment
    if rank.launcher:
        environment = _SlurmTasks(auto_requeue=False) if rank.launcher == "srun" else TorchElasticEnvironment()
        devices = [device] * max(rank.world_size // rank.nodes, rank.local_index + 1)
    else:
        environment = LightningEnvironment()
        devices = [torch.device("cuda", index) if device.type == "cuda" else device for index in range(rank.world_size)]
    return DDPStrategy(
        parallel_devices=devices,
        cluster_environment=environment,
        checkpoint_io=io,
        precision_plugin=precision,
        timeout=timedelta(seconds=settings.timeout_seconds),
        ddp_comm_hook=bf16_compress_hook if settings.compress_gradients else None,
        bucket_cap_mb=settings.bucket_mb,
        gradient_as_bucket_view=True,
        broadcast_buffers=False,
        # Layerdrop needs it. It also keeps DDP from rearranging its buckets after the first step, which would make a
        # resumed run add gradients in another order.
        find_unused_parameters=True,
    )


def make_trainer(
    settings: TrainConfig,
    rank: Rank,
    device: torch.device,
    precision: str,
    io: CheckpointIO,
    callbacks: Sequence[L.Callback],
) -> L.Trainer:
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    plugin = Precision()
    if precision != "32-true":
        scaler = torch.amp.GradScaler(device.type) if precision == "16-mixed" else None
        plugin = MixedPrecision("16-mixed" if scaler else "bf16-mixed", device.type, scaler)
    trainer = L.Trainer(
        accelerator=device.type,
        strategy=_strategy(settings, rank, device, io, plugin),
        num_nodes=rank.nodes,
        plugins=[LightningEnvironment()] if rank.world_size == 1 else None,
        callbacks=list(callbacks),
        # A callback ends the run, so that a finished one still starts and completes a validation that was cut short.
        max_epochs=-1,
        deterministic=settings.deterministic,
        benchmark=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    # Lightning's handlers run collectives inside the signal, deadlock when ranks get it in different steps, and lose
    # the job when Slurm preempts with a grace period. signals.py has ours.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer

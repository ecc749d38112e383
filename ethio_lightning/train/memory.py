"""How much audio a micro-batch may hold, and how many layers must be recomputed, for the memory there is."""

import resource
from dataclasses import dataclass

import torch

from ethio_lightning.config import TrainConfig
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.model.attention import SCORES_AT_ONCE, keeps_weights
from ethio_lightning.model.device import DTYPES, total_memory
from ethio_lightning.model.gpu import is_compiled

_FRAMES_PER_SECOND = 50
_USABLE_SHARE = {"cuda": 0.85, "cpu": 0.6}
_CPU_ACTIVATION_BYTES = 1.2e9
"""On a CPU, larger micro-batches than this are no faster."""


@dataclass(frozen=True)
class Budget:
    micro_batch_seconds: float
    checkpointed_layers: int


def layer_bytes_per_second(model: AcousticModel, device: torch.device, precision: str, clip_seconds: float) -> float:
    config, size = model.stock.config, DTYPES[precision].itemsize
    numbers = float(model.encoder.activations_per_frame())
    if device.type == "cuda" and size == 2 and not any(map(is_compiled, model.encoder.layers)):
        # CUDA's autocast keeps what goes into each layer norm in fp32; compiled code does not.
        numbers += 6 * config.hidden_size
    tables = keeps_weights(device) + (config.attention_dropout > 0)
    numbers += tables * config.num_attention_heads * clip_seconds * _FRAMES_PER_SECOND
    return numbers * size * _FRAMES_PER_SECOND


def plan_memory(
    model: AcousticModel,
    settings: TrainConfig,
    device: torch.device,
    precision: str,
    longest_seconds: float,
    sharing: int,
) -> Budget:
    """From the device's whole memory and not from what is free, so that the same hardware always splits steps alike."""
    # Each trained weight has a gradient and two moments beside it, and a low-precision copy.
    state = sum(weight.numel() * (18 if weight.requires_grad else 4) for weight in model.parameters())
    workspace = 4 * SCORES_AT_ONCE[device.type] * 4
    room = max(_USABLE_SHARE[device.type] * total_memory(device) / sharing - state - workspace, 0)
    layers = len(model.encoder.layers) - model.frozen_layers
    per_layer = layer_bytes_per_second(model, device, precision, longest_seconds)
    layer_input = 4 * model.stock.config.hidden_size * _FRAMES_PER_SECOND

    def per_second(checkpointed: int) -> float:
        # One layer more stands for the adapter, the head and the gradients in flight; one more for a recomputed layer.
        return (layers - checkpointed + 1 + (checkpointed > 0)) * per_layer + checkpointed * layer_input

    checkpointed = settings.checkpointed_layers
    if checkpointed is None:
        needed = max(longest_seconds, settings.micro_batch_seconds or 0)
        checkpointed = next((count for count in range(layers) if per_second(count) * needed <= room), layers)
    checkpointed = min(checkpointed, layers)
    if device.type == "cpu":
        room = min(room, _CPU_ACTIVATION_BYTES)
    return Budget(settings.micro_batch_seconds or max(1.0, room // per_second(checkpointed)), checkpointed)


def peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return round(torch.cuda.max_memory_allocated(device) / 1e9, 3)
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 3)

"""Clips laid end to end with no padding, and the operations that must know where each ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ethio_lightning.model import gpu
from ethio_lightning.model.linear import linear


@dataclass(frozen=True)
class Packed:
    values: Tensor
    """One row a frame."""
    lengths: tuple[int, ...]
    valid: tuple[int, ...]
    """Each length, less the masked frame that w2v-BERT's extractor adds to half of all clips."""

    @classmethod
    def single(cls, values: Tensor, valid: int | None = None) -> Self:
        return cls(values, (len(values),), (len(values) if valid is None else valid,))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lengths = tuple(length for part in parts for length in part.lengths)
        valid = tuple(length for part in parts for length in part.valid)
        return cls(torch.cat([part.values for part in parts]), lengths, valid)

    def clips(self) -> tuple[Tensor, ...]:
        return self.values.split_with_sizes(self.lengths)

    def holding(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def to(self, device: torch.device) -> Self:
        return self.holding(gpu.send(self.values, device))


def _spaced(frames: Packed, kept: Sequence[int], before: int, slots: Sequence[int]) -> Tensor:
    """Each clip's first `kept` frames in a slot of zeros, `before` rows in."""
    zeros = frames.values.new_zeros(
        max(slot - size for slot, size in zip(slots, kept, strict=True)), frames.values.shape[1]
    )
    sizes = [size for length, keep in zip(frames.lengths, kept, strict=True) for size in (keep, length - keep)]
    pieces = []
    for clip, slot in zip(frames.values.split_with_sizes(sizes)[::2], slots, strict=True):
        pieces += [zeros[:before], clip, zeros[: slot - before - len(clip)]]
    return torch.cat(pieces)


def zero_masked(frames: Packed) -> Packed:
    return (
        frames if frames.valid == frames.lengths else frames.holding(_spaced(frames, frames.valid, 0, frames.lengths))
    )


def convolve(frames: Packed, conv: nn.Conv1d, padding: tuple[int, int], *, read_masked: bool = True) -> Packed:
    """What `conv` gives on each clip alone: zeros between the clips stand for its padding."""
    (kernel,), (stride,) = conv.kernel_size, conv.stride

    def output_length(length: int) -> int:
        return (length + sum(padding) - kernel) // stride + 1

    slots = [-(-(length + sum(padding)) // stride) * stride for length in frames.lengths]
    spaced = _spaced(frames, frames.lengths if read_masked else frames.valid, padding[0], slots)
    if conv.groups == 1:
        count = (len(spaced) - kernel) // stride + 1
        rows = linear(torch.cat([spaced[tap::stride][:count] for tap in range(kernel)], dim=1), conv)
    else:
        # Time as the height of a channels-last image needs no transposing. As its width, oneDNN's gradient of a
        # depthwise weight is twenty times slower.
        image = spaced[None, :, None].permute(0, 3, 1, 2)
        output = F.conv2d(image, conv.weight[..., None], conv.bias, (stride, 1), groups=conv.groups)
        rows = output.permute(0, 2, 3, 1).flatten(0, 2)
    lengths = tuple(map(output_length, frames.lengths))
    sizes = [size for length, slot in zip(lengths, slots, strict=True) for size in (length, slot // stride - length)]
    sizes[-1] = len(rows) - sum(sizes[:-1])
    return Packed(torch.cat(rows.split_with_sizes(sizes)[::2]), lengths, tuple(map(output_length, frames.valid)))


def dropout(values: Tensor, module: nn.Dropout) -> Tensor:
    if not module.training or not module.p:
        return values
    if values.is_cuda:
        return F.dropout(values, module.p)
    # The CPU draws one number at a time, so each 64-bit draw is made to serve four elements.
    draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: values.numel()].view(values.shape) >= round(module.p * 2**16) - 2**15
    return values * kept.view(torch.uint8).to(values.dtype) * (1 / (1 - module.p))


def feed_forward(values: Tensor, block: Any) -> Tensor:
    hidden = block.intermediate_act_fn(linear(values, block.intermediate_dense))
    return dropout(linear(dropout(hidden, block.intermediate_dropout), block.output_dense), block.output_dropout)

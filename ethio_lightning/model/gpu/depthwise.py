"""The conformer's causal depthwise convolution, on packed clips as they lie."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ethio_lightning.model.gpu import clip_table

TILES = {"mix": (16, 256, 4), "taps": (128, 128, 4)}
"""A program's frames, channels and warps."""
_FRAMES_AT_ONCE = tl.constexpr(32)


@triton.jit
def _rows(cells: tl.tensor, first: tl.tensor, end: tl.tensor, WIDTH: tl.constexpr, COUNT: tl.constexpr) -> tuple:
    """As a tuple, each row stays in the registers of the threads that own its channels, and is read only once."""
    cells += first * WIDTH
    first += tl.zeros(cells.shape, tl.int32)
    rows = ()
    for row in tl.static_range(COUNT):
        rows += (tl.load(cells + row * WIDTH, (first + row >= 0) & (first + row < end), 0.0).to(tl.float32),)
    return rows


@triton.jit
def _mix(
    source: tl.tensor, taps: tl.tensor, target: tl.tensor, clips: tl.tensor,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, FRAMES: tl.constexpr, CHANNELS: tl.constexpr, BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """Forward, each frame gathers from those before it. Backward, from the gradients of those after it."""
    clip = clips + 3 * tl.program_id(2)
    start, length, valid = tl.load(clip).to(tl.int64) * WIDTH, tl.load(clip + 1), tl.load(clip + 2)
    first, channels = tl.program_id(1) * FRAMES, tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    if first >= length:
        return
    weights = _rows(taps + channels, 0, TAPS, WIDTH, TAPS)
    earliest, end = first if BACKWARD else first + 1 - TAPS, length if BACKWARD else valid
    rows = _rows(source + start + channels, earliest, end, WIDTH, FRAMES + TAPS - 1)
    target += start + first * WIDTH + channels
    first += tl.zeros([CHANNELS], tl.int32)
    for frame in tl.static_range(FRAMES):
        total = tl.zeros([CHANNELS], tl.float32)
        for tap in tl.static_range(TAPS):
            total += rows[frame + tap] * weights[TAPS - 1 - tap if BACKWARD else tap]
        if BACKWARD:
            total = tl.where(first + frame < valid, total, 0.0)
        tl.store(target + frame * WIDTH, total, first + frame < length)


@triton.jit
def _backward_to_taps(
    source: tl.tensor, d_target: tl.tensor, parts: tl.tensor, clips: tl.tensor,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, FRAMES: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Each stretch of frames writes its own part, so that the sum has one order."""
    clip = clips + 3 * tl.program_id(2)
    start, length, valid = tl.load(clip).to(tl.int64) * WIDTH, tl.load(clip + 1), tl.load(clip + 2)
    stretch, channels = tl.program_id(1) * FRAMES, tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    totals = ()
    for _ in tl.static_range(TAPS):
        totals += (tl.zeros([CHANNELS], tl.float32),)
    for first in range(stretch, tl.minimum(stretch + FRAMES, length), _FRAMES_AT_ONCE):
        rows = _rows(source + start + channels, first + 1 - TAPS, valid, WIDTH, _FRAMES_AT_ONCE + TAPS - 1)
        gradients = _rows(d_target + start + channels, first, length, WIDTH, _FRAMES_AT_ONCE)
        grown = ()
        for tap in tl.static_range(TAPS):
            total = totals[tap]
            for frame in tl.static_range(_FRAMES_AT_ONCE):
                total += rows[frame + tap] * gradients[frame]
            grown += (total,)
        totals = grown
    parts += (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * (TAPS * WIDTH) + channels
    for place in tl.static_range(TAPS):
        tl.store(parts + place * WIDTH, totals[place])


class CausalDepthwise(torch.autograd.Function):
    """`taps` has a row for each tap. Masked frames are read as zeros."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, taps: Tensor, lengths: tuple[int, ...], valid: tuple[int, ...]) -> Tensor:
        source, taps = source.contiguous(), taps.to(source.dtype).contiguous()
        ctx.clips, ctx.lengths = clip_table(lengths, valid, source.device), lengths
        ctx.save_for_backward(source, taps)
        return _mixed(ctx, source, taps, backward=False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (source, taps), d_target = ctx.saved_tensors, gradients[0].contiguous()
        grid, shape, warps = _layout("taps", taps, ctx.lengths)
        parts = taps.new_empty(grid[1] * grid[2], *taps.shape, dtype=torch.float32)
        _backward_to_taps[grid](source, d_target, parts, ctx.clips, *shape, num_warps=warps, enable_fp_fusion=True)
        return _mixed(ctx, d_target, taps, backward=True), parts.sum(0), None, None


def _layout(name: str, taps: Tensor, lengths: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    (frames, channels, warps), (count, width) = TILES[name], taps.shape
    # The largest power of two that divides the width, so that no channel needs a mask.
    channels = min(channels, width & -width)
    return (width // channels, triton.cdiv(max(lengths), frames), len(lengths)), (width, count, frames, channels), warps


def _mixed(ctx: Any, source: Tensor, taps: Tensor, *, backward: bool) -> Tensor:
    target, (grid, shape, warps) = torch.empty_like(source), _layout("mix", taps, ctx.lengths)
    # Triton launches on the thread's own device. Autograd sets that for a backward pass, and nothing does before.
    with torch.cuda.device_of(source):
        _mix[grid](source, taps, target, ctx.clips, *shape, backward, num_warps=warps, enable_fp_fusion=True)
    return target

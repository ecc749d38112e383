"""The conformer's causal depthwise convolution, on packed clips as they lie."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ethio_lightning.model.gpu import clip_table

TILES = {"mix": (8, 128, 4), "taps": (256, 64, 2)}
"""A program's frames, channels and warps."""


@triton.jit
def _mix(
    source: tl.tensor, taps: tl.tensor, target: tl.tensor, clips: tl.tensor,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, FRAMES: tl.constexpr, CHANNELS: tl.constexpr, BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """Forward, each frame gathers from those before it. Backward, from the gradients of those after it."""
    clip = clips + 3 * tl.program_id(2)
    start, length, valid = tl.load(clip).to(tl.int64) * WIDTH, tl.load(clip + 1), tl.load(clip + 2)
    if tl.program_id(1) * FRAMES >= length:
        return
    frames = tl.program_id(1) * FRAMES + tl.arange(0, FRAMES)[:, None]
    channels = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    cells, end = frames * WIDTH + channels, length if BACKWARD else valid
    total = tl.zeros([FRAMES, CHANNELS], tl.float32)
    for tap in tl.static_range(TAPS):
        shift = TAPS - 1 - tap if BACKWARD else tap + 1 - TAPS
        read = tl.load(source + start + cells + shift * WIDTH, (frames + shift >= 0) & (frames + shift < end), 0.0)
        total += read.to(tl.float32) * tl.load(taps + tap * WIDTH + channels + 0 * frames).to(tl.float32)
    tl.store(target + start + cells, tl.where(frames < valid, total, 0.0) if BACKWARD else total, frames < length)


@triton.jit
def _backward_to_taps(
    source: tl.tensor, d_target: tl.tensor, parts: tl.tensor, clips: tl.tensor,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, FRAMES: tl.constexpr, CHANNELS: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """Each stretch of frames writes its own part, so that the sum has one order."""
    clip = clips + 3 * tl.program_id(2)
    start, length, valid = tl.load(clip).to(tl.int64) * WIDTH, tl.load(clip + 1), tl.load(clip + 2)
    tap = tl.arange(0, PADDED)[:, None]
    channels = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    total = tl.zeros([PADDED, CHANNELS], tl.float32)
    first = tl.program_id(1) * FRAMES
    for frame in tl.range(first, tl.minimum(first + FRAMES, length), loop_unroll_factor=4):
        others = frame + tap + 1 - TAPS
        read = tl.load(source + start + (others * WIDTH + channels), (others >= 0) & (others < valid), 0.0)
        gradient = tl.load(d_target + start + (frame * WIDTH + channels + 0 * tap))
        total += read.to(tl.float32) * gradient.to(tl.float32)
    part = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    tl.store(parts + (part * TAPS + tap) * WIDTH + channels, total, tap < TAPS)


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
        padded = triton.next_power_of_2(len(taps))
        _backward_to_taps[grid](
            source, d_target, parts, ctx.clips, *shape, padded, num_warps=warps, enable_fp_fusion=True
        )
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

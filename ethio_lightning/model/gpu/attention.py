"""Attention that keeps its scores in registers, a tile at a time, as FlashAttention does.

`relative` holds each query's bias for each distance, as in model/attention.py. Most tiles lie wholly to one side of
the band, where the bias is one number a query. Only the rest, the *edge* tiles, look a bias up for each score and mask
the clip's end. No gradient is summed atomically, so every run gives the same bits.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ethio_lightning.model.gpu import clip_table

_LOG2_E = tl.constexpr(math.log2(math.e))
TILES = {"forward": (64, 64, 4, 3), "queries": (64, 64, 4, 3), "keys": (64, 64, 4, 3)}
"""The frames that a program owns, the frames that it meets at a time, its warps and its stages."""
_TILES_FOR_WIDE_ROWS = (64, 32, 4, 2)


@triton.jit
def _place(clips: tl.tensor, HEADS: tl.constexpr) -> tuple:
    """The row of this program's head in its clip's first frame, the clip's length, and its keys."""
    clip = clips + 3 * tl.program_id(2)
    return tl.load(clip).to(tl.int64) * HEADS + tl.program_id(1), tl.load(clip + 1), tl.load(clip + 2)


@triton.jit
def _cells(frames: tl.tensor, end: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr) -> tuple:
    channels = tl.arange(0, PADDED)[None, :]
    inside = frames[:, None] < end
    if SIZE < PADDED:
        inside &= channels < SIZE
    return frames[:, None] * (HEADS * SIZE) + channels, inside


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.dot(left.to(right.dtype), right, input_precision="tf32x3")


@triton.jit
def _tiles(first: tl.tensor, before: tl.constexpr, after: tl.constexpr, end: tl.tensor, MET: tl.constexpr) -> tuple:
    """The edge tiles are `low` to `high`, and a last one that `end` cuts. Then the counts of plain and edge tiles."""
    whole = end // MET
    low = tl.minimum(tl.maximum(first - before, 0) // MET, whole)
    high = tl.minimum(tl.cdiv(first + after, MET), whole)
    if before < 0:
        high = low
    return low, high, whole - (high - low), high - low + tl.cdiv(end, MET) - whole


@triton.jit
def _tile(turn: tl.tensor, low: tl.tensor, high: tl.tensor, plain: tl.tensor, EDGE: tl.constexpr) -> tl.tensor:
    return turn + tl.where(turn < high - low, low, plain) if EDGE else turn + tl.where(turn < low, 0, high - low)


@triton.jit
def _forward(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, relative: tl.tensor, output: tl.tensor, log_sums: tl.tensor,
    clips: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, LEFT: tl.constexpr,
    LAST: tl.constexpr, STRIDE: tl.constexpr, OWN: tl.constexpr, MET: tl.constexpr,
) -> None:  # fmt: skip
    row, length, valid = _place(clips, HEADS)
    first = tl.program_id(0) * OWN
    if first >= length:
        return
    scale: tl.constexpr = SIZE**-0.5 * _LOG2_E
    frames = first + tl.arange(0, OWN)
    own, inside = _cells(frames, length, HEADS, SIZE, PADDED)
    queries = tl.load(query + row * SIZE + own, inside, 0.0)
    biases = tl.minimum(frames, length - 1) * (HEADS * STRIDE)
    relative += row * STRIDE
    right = tl.load(relative + biases + LAST).to(tl.float32) * scale if LAST else tl.zeros([OWN], tl.float32)
    low, high, plain, edge = _tiles(first, LEFT if LAST else -1, OWN + LAST - LEFT, valid, MET)
    top, total = tl.full([OWN], -1e30, tl.float32), tl.zeros([OWN], tl.float32)
    mixed = tl.zeros([OWN, PADDED], tl.float32)
    for EDGE in tl.static_range(2):
        for turn in range(edge if EDGE else plain):
            others = _tile(turn, low, high, plain, EDGE) * MET + tl.arange(0, MET)
            met, real = _cells(others, valid, HEADS, SIZE, PADDED)
            scores = _dot(queries, tl.trans(tl.load(key + row * SIZE + met, real, 0.0)))
            if EDGE:
                if LAST:
                    distance = tl.minimum(tl.maximum(others[None, :] - frames[:, None] + LEFT, 0), LAST)
                    scores += tl.load(relative + (biases[:, None] + distance))
                scores = tl.where(others[None, :] < valid, scores, -float("inf"))
                shift = tl.zeros([OWN], tl.float32)
            else:
                shift = tl.where(turn < low, 0.0, right)
            new_top = tl.maximum(top, tl.max(scores, 1) * scale + shift)
            weights = tl.exp2(scores * scale - (new_top - shift)[:, None])
            fade = tl.exp2(top - new_top)
            top, total = new_top, total * fade + tl.sum(weights, 1)
            mixed = mixed * fade[:, None] + _dot(weights, tl.load(value + row * SIZE + met, real, 0.0))
    tl.store(output + row * SIZE + own, mixed / total[:, None], inside)
    tl.store(log_sums + row + frames * HEADS, top + tl.log2(total), frames < length)


@triton.jit(do_not_specialize=["all_frames"])
def _backward_to_queries(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, relative: tl.tensor, output: tl.tensor, log_sums: tl.tensor,
    d_output: tl.tensor, d_query: tl.tensor, d_relative: tl.tensor, notes: tl.tensor, all_frames: tl.tensor,
    clips: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, LEFT: tl.constexpr,
    LAST: tl.constexpr, STRIDE: tl.constexpr, OWN: tl.constexpr, MET: tl.constexpr,
) -> None:  # fmt: skip
    """It also leaves `notes` for the keys' pass: each query's log-sum, that less its right bias, and its mean."""
    row, length, valid = _place(clips, HEADS)
    first = tl.program_id(0) * OWN
    if first >= length:
        return
    scale: tl.constexpr = SIZE**-0.5 * _LOG2_E
    frames = first + tl.arange(0, OWN)
    own, inside = _cells(frames, length, HEADS, SIZE, PADDED)
    queries = tl.load(query + row * SIZE + own, inside, 0.0)
    d_mixed = tl.load(d_output + row * SIZE + own, inside, 0.0)
    mean = tl.sum(d_mixed.to(tl.float32) * tl.load(output + row * SIZE + own, inside, 0.0).to(tl.float32), 1)
    log_sum = tl.load(log_sums + row + frames * HEADS, frames < length, float("inf"))
    biases = tl.minimum(frames, length - 1) * (HEADS * STRIDE)
    relative += row * STRIDE
    d_relative += row * STRIDE
    on_right = log_sum - tl.load(relative + biases + LAST).to(tl.float32) * scale if LAST else log_sum
    notes += 3 * tl.program_id(1) * all_frames + row // HEADS
    tl.store(notes + frames, log_sum, frames < length)
    tl.store(notes + all_frames + frames, on_right, frames < length)
    tl.store(notes + 2 * all_frames + frames, mean, frames < length)
    low, high, plain, edge = _tiles(first, LEFT if LAST else -1, OWN + LAST - LEFT, valid, MET)
    d_queries, d_right = tl.zeros([OWN, PADDED], tl.float32), tl.zeros([OWN], tl.float32)
    for EDGE in tl.static_range(2):
        for turn in range(edge if EDGE else plain):
            others = _tile(turn, low, high, plain, EDGE) * MET + tl.arange(0, MET)
            met, real = _cells(others, valid, HEADS, SIZE, PADDED)
            keys = tl.load(key + row * SIZE + met, real, 0.0)
            scores = _dot(queries, tl.trans(keys))
            distance = tl.minimum(tl.maximum(others[None, :] - frames[:, None] + LEFT, 0), LAST)
            if EDGE:
                if LAST:
                    scores += tl.load(relative + (biases[:, None] + distance))
                weights = tl.where(others[None, :] < valid, tl.exp2(scores * scale - log_sum[:, None]), 0.0)
            else:
                weights = tl.exp2(scores * scale - tl.where(turn < low, log_sum, on_right)[:, None])
            d_weights = _dot(d_mixed, tl.trans(tl.load(value + row * SIZE + met, real, 0.0)))
            d_scores = weights * (d_weights - mean[:, None])
            d_queries += _dot(d_scores, keys)
            if LAST and EDGE:
                in_band = (distance > 0) & (distance < LAST) & (frames[:, None] < length)
                tl.store(d_relative + (biases[:, None] + distance), d_scores * SIZE**-0.5, in_band)
                d_right += tl.sum(tl.where(distance == LAST, d_scores, 0.0), 1)
            elif LAST:
                d_right += tl.where(turn < low, 0.0, tl.sum(d_scores, 1))
    tl.store(d_query + row * SIZE + own, d_queries * SIZE**-0.5, inside)
    if LAST:
        tl.store(d_relative + biases + LAST, d_right * SIZE**-0.5, frames < length)


@triton.jit(do_not_specialize=["all_frames"])
def _backward_to_keys(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, relative: tl.tensor, d_output: tl.tensor, d_key: tl.tensor,
    d_value: tl.tensor, notes: tl.tensor, all_frames: tl.tensor,
    clips: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, LEFT: tl.constexpr,
    LAST: tl.constexpr, STRIDE: tl.constexpr, OWN: tl.constexpr, MET: tl.constexpr,
) -> None:  # fmt: skip
    """Scores are transposed here: a row for each key."""
    row, length, valid = _place(clips, HEADS)
    first = tl.program_id(0) * OWN
    if first >= length:
        return
    scale: tl.constexpr = SIZE**-0.5 * _LOG2_E
    frames = first + tl.arange(0, OWN)
    own, inside = _cells(frames, length, HEADS, SIZE, PADDED)
    keys, values = tl.load(key + row * SIZE + own, inside, 0.0), tl.load(value + row * SIZE + own, inside, 0.0)
    relative += row * STRIDE
    notes += 3 * tl.program_id(1) * all_frames + row // HEADS
    # A query past the clip's end gets weights of zero, so the last tile needs no care of its own.
    low, high, plain, edge = _tiles(first, LAST - LEFT if LAST else -1, OWN + LEFT, tl.cdiv(length, MET) * MET, MET)
    d_keys, d_values = tl.zeros([OWN, PADDED], tl.float32), tl.zeros([OWN, PADDED], tl.float32)
    for EDGE in tl.static_range(2 if LAST else 1):
        for turn in range(edge if EDGE else plain):
            others = _tile(turn, low, high, plain, EDGE) * MET + tl.arange(0, MET)
            met, real = _cells(others, length, HEADS, SIZE, PADDED)
            queries = tl.load(query + row * SIZE + met, real, 0.0)
            d_mixed = tl.load(d_output + row * SIZE + met, real, 0.0)
            scores = _dot(keys, tl.trans(queries))
            if EDGE:
                distance = tl.minimum(tl.maximum(frames[:, None] - others[None, :] + LEFT, 0), LAST)
                scores += tl.load(relative + (tl.minimum(others, length - 1)[None, :] * (HEADS * STRIDE) + distance))
                log_sum = tl.load(notes + others, others < length, float("inf"))
            else:
                log_sum = tl.load(notes + tl.where(turn < low, all_frames, 0) + others, others < length, float("inf"))
            weights = tl.exp2(scores * scale - log_sum[None, :])
            d_values += _dot(weights, d_mixed)
            mean = tl.load(notes + 2 * all_frames + others, others < length, 0.0)
            d_keys += _dot(weights * (_dot(values, tl.trans(d_mixed)) - mean[None, :]), queries)
    tl.store(d_key + row * SIZE + own, tl.where(frames[:, None] < valid, d_keys * SIZE**-0.5, 0.0), inside)
    tl.store(d_value + row * SIZE + own, tl.where(frames[:, None] < valid, d_values, 0.0), inside)


class TiledAttention(torch.autograd.Function):
    """On rows ordered by (frame, head). `offsets` are the positions' vectors, less the far-left one."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        offsets: Tensor | None,
        left: int,
        lengths: tuple[int, ...],
        valid: tuple[int, ...],
    ) -> Tensor:
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        ctx.last = last = 0 if offsets is None else len(offsets) - 1
        if offsets is not None:
            offsets = torch.nn.functional.pad(offsets, (0, 0, 0, -len(offsets) % 8))
        relative = query if offsets is None else query @ offsets.T
        heads, size = len(query) // sum(lengths), query.shape[1]
        padded, clips = max(16, triton.next_power_of_2(size)), clip_table(lengths, valid, query.device)
        shape = heads, size, padded, left, last, relative.shape[1]
        wide = padded * query.itemsize > 128

        def launch(kernel: Any, name: str, *arguments: Tensor | int) -> None:
            own, met, warps, stages = _TILES_FOR_WIDE_ROWS if wide else TILES[name]
            grid = triton.cdiv(max(lengths), own), heads, len(lengths)
            with torch.cuda.device_of(clips):
                kernel[grid](
                    *arguments, clips, *shape, own, met, num_warps=warps, num_stages=stages, enable_fp_fusion=True
                )

        output, log_sums = torch.empty_like(query), query.new_empty(len(query), dtype=torch.float32)
        launch(_forward, "forward", query, key, value, relative, output, log_sums)
        ctx.launch, ctx.frames = launch, sum(lengths)
        ctx.save_for_backward(query, key, value, relative, offsets, output, log_sums)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, offsets, output, log_sums = ctx.saved_tensors
        query, d_output = inputs[0], gradients[0].contiguous()
        d_query, d_key, d_value = (torch.empty_like(query) for _ in range(3))
        d_relative = d_query if offsets is None else torch.zeros_like(inputs[3])
        notes = log_sums.new_empty(3 * len(log_sums)), ctx.frames
        ctx.launch(_backward_to_queries, "queries", *inputs, output, log_sums, d_output, d_query, d_relative, *notes)
        ctx.launch(_backward_to_keys, "keys", *inputs, d_output, d_key, d_value, *notes)
        if offsets is None:
            return d_query, d_key, d_value, None, None, None, None
        d_offsets = (d_relative.T @ query)[: ctx.last + 1]
        return d_query.addmm_(d_relative, offsets), d_key, d_value, d_offsets, None, None, None

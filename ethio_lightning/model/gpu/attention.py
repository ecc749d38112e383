"""Attention that keeps its scores in registers, a tile at a time, as FlashAttention does.

Most tiles lie wholly to one side of the band of relative positions (see model/attention.py), where the bias is one
number a query. Only the rest, the *edge* tiles, read a bias for each score and mask the clip's end.

They read it from `band`, which has a row for each query. Column c of query i is for key `c - LEFT + i - i % 8`, so that
eight queries share their keys and a tile is read in aligned 16-byte pieces. No gradient is summed atomically, so every
run gives the same bits.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ethio_lightning.model.gpu import clip_table

_LOG2_E = tl.constexpr(math.log2(math.e))
_GROUP = tl.constexpr(8)
_DISTANCES_AT_ONCE = tl.constexpr(32)
OWN = tl.constexpr(64)
"""The frames that a program owns."""
TILES = {"forward": (64, 2, 128), "queries": (32, 3, 128), "keys": (64, 2, 168)}
"""The frames that it meets at a time, its stages and its registers. They were chosen on an H100."""
_TILES_FOR_WIDE_ROWS = (32, 2, 255)


@triton.jit
def _place(clips: tl.tensor) -> tuple:
    """This program's head, and its clip's first frame, length and keys."""
    clip = clips + 3 * tl.program_id(2)
    return tl.program_id(1), tl.load(clip).to(tl.int64), tl.load(clip + 1), tl.load(clip + 2)


@triton.jit
def _cells(frames: tl.tensor, end: tl.tensor, STRIDE: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr) -> tuple:
    channels = tl.arange(0, PADDED)[None, :]
    inside = frames[:, None] < end
    if SIZE < PADDED:
        inside &= channels < SIZE
    return frames[:, None] * STRIDE + channels, inside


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
def _in_band(
    queries: tl.tensor, keys: tl.tensor, length: tl.tensor, HEADS: tl.constexpr, LEFT: tl.constexpr, BAND: tl.constexpr
) -> tuple:
    """Where each score's bias is in `band`, whether it is there, and whether the score is to the right of it."""
    columns = keys + (LEFT - queries // _GROUP * _GROUP)
    return queries * (HEADS * BAND) + columns, (columns >= 0) & (columns < BAND) & (queries < length), columns >= BAND


@triton.jit
def _first_slot(start: tl.tensor) -> tl.tensor:
    """Each program of a head has a slot in the scratch tensors. A clip's follow one another from this one."""
    return start // OWN + tl.program_id(2)


@triton.jit
def _keys_at(
    turn: tl.constexpr, frames: tl.tensor, LEFT: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr
) -> tuple:
    """Some rows of the table of distances, their cells, and the key at each of those distances from each query."""
    rows = turn * _DISTANCES_AT_ONCE + tl.arange(0, _DISTANCES_AT_ONCE)
    cells, real = _cells(rows, (turn + 1) * _DISTANCES_AT_ONCE, SIZE, SIZE, PADDED)
    return rows, cells, real, frames[:, None] + (rows[None, :] - _GROUP - LEFT)


@triton.jit
def _forward(
    projected: tl.tensor, table: tl.tensor, band: tl.tensor, output: tl.tensor, log_sums: tl.tensor,
    clips: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, LEFT: tl.constexpr,
    BAND: tl.constexpr, ROWS: tl.constexpr, MET: tl.constexpr,
) -> None:  # fmt: skip
    head, start, length, valid = _place(clips)
    first = tl.program_id(0) * OWN
    if first >= length:
        return
    scale: tl.constexpr = SIZE**-0.5 * _LOG2_E
    WIDTH: tl.constexpr = HEADS * SIZE
    frames, row = first + tl.arange(0, OWN), start * HEADS + head
    projected += start * (3 * WIDTH) + head * SIZE
    band += row * BAND
    own, inside = _cells(frames, length, 3 * WIDTH, SIZE, PADDED)
    queries = tl.load(projected + own, inside, 0.0)
    right = tl.zeros([OWN], tl.float32)
    if BAND:
        for part in tl.static_range(ROWS // _DISTANCES_AT_ONCE):
            _, vectors, known, keys = _keys_at(part, frames, LEFT, SIZE, PADDED)
            places, there, _ = _in_band(frames[:, None], keys, length, HEADS, LEFT, BAND)
            tl.store(band + places, _dot(queries, tl.trans(tl.load(table + vectors, known, 0.0))), there)
        tl.debug_barrier()
        right = tl.load(band + frames * (HEADS * BAND) + BAND - 1, frames < length, 0.0).to(tl.float32)
    low, high, plain, edge = _tiles(first, LEFT if BAND else -1, OWN + BAND - LEFT - _GROUP, valid, MET)
    top, total = tl.full([OWN], -1e30, tl.float32), tl.zeros([OWN], tl.float32)
    mixed = tl.zeros([OWN, PADDED], tl.float32)
    for EDGE in tl.static_range(2):
        for turn in range(edge if EDGE else plain):
            others = _tile(turn, low, high, plain, EDGE) * MET + tl.arange(0, MET)
            met, real = _cells(others, valid, 3 * WIDTH, SIZE, PADDED)
            scores = _dot(queries, tl.trans(tl.load(projected + WIDTH + met, real, 0.0)))
            if EDGE:
                if BAND:
                    cells, held, beyond = _in_band(frames[:, None], others[None, :], length, HEADS, LEFT, BAND)
                    scores += tl.where(beyond, right[:, None], tl.load(band + cells, held, 0.0))
                scores = tl.where(others[None, :] < valid, scores, -float("inf"))
                shift = tl.zeros([OWN], tl.float32)
            else:
                shift = tl.where(turn < low, 0.0, right * scale)
            new_top = tl.maximum(top, tl.max(scores, 1) * scale + shift)
            weights = tl.exp2(scores * scale - (new_top - shift)[:, None])
            fade = tl.exp2(top - new_top)
            top, total = new_top, total * fade + tl.sum(weights, 1)
            mixed = mixed * fade[:, None] + _dot(weights, tl.load(projected + 2 * WIDTH + met, real, 0.0))
    tl.store(output + row * SIZE + _cells(frames, length, WIDTH, SIZE, PADDED)[0], mixed / total[:, None], inside)
    tl.store(log_sums + row + frames * HEADS, top + tl.log2(total), frames < length)


@triton.jit(do_not_specialize=["slots"])
def _backward_to_queries(
    projected: tl.tensor, band: tl.tensor, d_output: tl.tensor, d_projected: tl.tensor, notes: tl.tensor,
    slots: tl.tensor, table: tl.tensor, output: tl.tensor, log_sums: tl.tensor, d_band: tl.tensor,
    d_tables: tl.tensor, clips: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
    LEFT: tl.constexpr, BAND: tl.constexpr, ROWS: tl.constexpr, MET: tl.constexpr,
) -> None:  # fmt: skip
    """It also leaves `notes` for the keys' pass: each query's log-sum, that less its right bias, and its mean."""
    head, start, length, valid = _place(clips)
    first = tl.program_id(0) * OWN
    if first >= length:
        return
    scale: tl.constexpr = SIZE**-0.5 * _LOG2_E
    WIDTH: tl.constexpr = HEADS * SIZE
    frames, row, corner = first + tl.arange(0, OWN), start * HEADS + head, start * (3 * WIDTH) + head * SIZE
    projected += corner
    band += row * BAND
    d_band += row * BAND
    own, inside = _cells(frames, length, 3 * WIDTH, SIZE, PADDED)
    queries = tl.load(projected + own, inside, 0.0)
    outputs = row * SIZE + _cells(frames, length, WIDTH, SIZE, PADDED)[0]
    d_mixed = tl.load(d_output + outputs, inside, 0.0)
    mean = tl.sum(d_mixed.to(tl.float32) * tl.load(output + outputs, inside, 0.0).to(tl.float32), 1)
    log_sum = tl.load(log_sums + row + frames * HEADS, frames < length, float("inf"))
    on_right = log_sum
    if BAND:
        on_right -= tl.load(band + frames * (HEADS * BAND) + BAND - 1, frames < length, 0.0).to(tl.float32) * scale
    notes, kind = notes + (3 * head * slots + _first_slot(start)) * OWN, slots * OWN
    tl.store(notes + frames, log_sum)
    tl.store(notes + kind + frames, on_right)
    tl.store(notes + 2 * kind + frames, mean)
    low, high, plain, edge = _tiles(first, LEFT if BAND else -1, OWN + BAND - LEFT - _GROUP, valid, MET)
    d_queries, d_right = tl.zeros([OWN, PADDED], tl.float32), tl.zeros([OWN], tl.float32)
    for EDGE in tl.static_range(2):
        for turn in range(edge if EDGE else plain):
            others = _tile(turn, low, high, plain, EDGE) * MET + tl.arange(0, MET)
            met, real = _cells(others, valid, 3 * WIDTH, SIZE, PADDED)
            keys = tl.load(projected + WIDTH + met, real, 0.0)
            scores = _dot(queries, tl.trans(keys))
            cells, held, beyond = _in_band(frames[:, None], others[None, :], length, HEADS, LEFT, BAND)
            if EDGE:
                if BAND:
                    scores += tl.load(band + cells, held, 0.0)
                weights = tl.exp2(scores * scale - tl.where(beyond, on_right[:, None], log_sum[:, None]))
                weights = tl.where(others[None, :] < valid, weights, 0.0)
            else:
                weights = tl.exp2(scores * scale - tl.where(turn < low, log_sum, on_right)[:, None])
            d_weights = _dot(d_mixed, tl.trans(tl.load(projected + 2 * WIDTH + met, real, 0.0)))
            d_scores = weights * (d_weights - mean[:, None])
            d_queries += _dot(d_scores, keys)
            if BAND and EDGE:
                tl.store(d_band + cells, d_scores, held)
                d_right += tl.sum(tl.where(beyond, d_scores, 0.0), 1)
            elif BAND:
                d_right += tl.where(turn < low, 0.0, tl.sum(d_scores, 1))
    if BAND:
        tl.debug_barrier()
        d_tables += ((_first_slot(start) + tl.program_id(0)) * HEADS + head) * (ROWS * SIZE)
        for part in tl.static_range(ROWS // _DISTANCES_AT_ONCE):
            rows, vectors, known, reached = _keys_at(part, frames, LEFT, SIZE, PADDED)
            places, there, _ = _in_band(frames[:, None], reached, length, HEADS, LEFT, BAND)
            d_biases = tl.load(d_band + places, there & (reached >= 0) & (reached < valid), 0.0)
            d_biases = tl.where(rows[None, :] == ROWS - 1, d_right[:, None].to(d_biases.dtype), d_biases)
            d_queries += _dot(d_biases, tl.load(table + vectors, known, 0.0))
            tl.store(d_tables + vectors, _dot(tl.trans(d_biases), queries) * SIZE**-0.5, known)
    tl.store(d_projected + corner + own, d_queries * SIZE**-0.5, inside)


@triton.jit(do_not_specialize=["slots"])
def _backward_to_keys(
    projected: tl.tensor, band: tl.tensor, d_output: tl.tensor, d_projected: tl.tensor, notes: tl.tensor,
    slots: tl.tensor, clips: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
    LEFT: tl.constexpr, BAND: tl.constexpr, ROWS: tl.constexpr, MET: tl.constexpr,
) -> None:  # fmt: skip
    """Scores are transposed here: a row for each key."""
    head, start, length, valid = _place(clips)
    first = tl.program_id(0) * OWN
    if first >= length:
        return
    scale: tl.constexpr = SIZE**-0.5 * _LOG2_E
    WIDTH: tl.constexpr = HEADS * SIZE
    frames, row, corner = first + tl.arange(0, OWN), start * HEADS + head, start * (3 * WIDTH) + head * SIZE
    projected += corner
    band += row * BAND
    d_output += row * SIZE
    notes, kind = notes + (3 * head * slots + _first_slot(start)) * OWN, slots * OWN
    own, inside = _cells(frames, length, 3 * WIDTH, SIZE, PADDED)
    keys, values = tl.load(projected + WIDTH + own, inside, 0.0), tl.load(projected + 2 * WIDTH + own, inside, 0.0)
    # A query past the clip's end gets weights of zero, so the last tile needs no care of its own.
    whole = tl.cdiv(length, MET) * MET
    low, high, plain, edge = _tiles(first, BAND - LEFT - _GROUP if BAND else -1, OWN + LEFT, whole, MET)
    d_keys, d_values = tl.zeros([OWN, PADDED], tl.float32), tl.zeros([OWN, PADDED], tl.float32)
    for EDGE in tl.static_range(2 if BAND else 1):
        for turn in range(edge if EDGE else plain):
            others = _tile(turn, low, high, plain, EDGE) * MET + tl.arange(0, MET)
            met, real = _cells(others, length, 3 * WIDTH, SIZE, PADDED)
            queries = tl.load(projected + met, real, 0.0)
            d_mixed = tl.load(d_output + _cells(others, length, WIDTH, SIZE, PADDED)[0], real, 0.0)
            scores = _dot(keys, tl.trans(queries))
            noted = notes + others + (0 if EDGE else tl.where(turn < low, kind, 0))
            log_sum = tl.load(noted)[None, :]
            if EDGE:
                cells, held, beyond = _in_band(others[None, :], frames[:, None], length, HEADS, LEFT, BAND)
                scores += tl.load(band + cells, held, 0.0)
                log_sum = tl.where(beyond, tl.load(noted + kind)[None, :], log_sum)
            weights = tl.exp2(scores * scale - log_sum)
            d_values += _dot(weights, d_mixed)
            mean = tl.load(notes + 2 * kind + others)
            d_keys += _dot(weights * (_dot(values, tl.trans(d_mixed)) - mean[None, :]), queries)
    d_projected += corner + own
    tl.store(d_projected + WIDTH, tl.where(frames[:, None] < valid, d_keys * SIZE**-0.5, 0.0), inside)
    tl.store(d_projected + 2 * WIDTH, tl.where(frames[:, None] < valid, d_values, 0.0), inside)


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class TiledAttention(torch.autograd.Function):
    """A row of `projected` is a frame's queries, keys and values. `offsets` are the positions less the far-left one."""

    @staticmethod
    def forward(
        ctx: Any,
        projected: Tensor,
        heads: int,
        offsets: Tensor | None,
        left: int,
        lengths: tuple[int, ...],
        valid: tuple[int, ...],
    ) -> Tensor:
        projected, frames, size = projected.contiguous(), len(projected), projected.shape[1] // (3 * heads)
        table, reach, columns, group = projected.new_empty(0, size), 0, 0, _GROUP.value
        if offsets is not None:
            reach = _rounded_up(left, group)
            columns = reach + _rounded_up(len(offsets) - 1 - left, group) + group
            # The table runs on past both ends of the band, and its last row stands for all that is to the right.
            rows, before = _rounded_up(columns + group + 1, _DISTANCES_AT_ONCE.value), group + reach - left
            ctx.distinct = slice(before, before + len(offsets))
            table = torch.cat(
                [offsets[:1].expand(before, -1), offsets, offsets[-1:].expand(rows - ctx.distinct.stop, -1)]
            )
        padded, clips = max(16, triton.next_power_of_2(size)), clip_table(lengths, valid, projected.device)
        shape = heads, size, padded, reach, columns, len(table)
        tiles = TILES if padded * projected.itemsize <= 128 else dict.fromkeys(TILES, _TILES_FOR_WIDE_ROWS)

        def launch(kernel: Any, name: str, *arguments: Tensor | int) -> None:
            met, stages, registers = tiles[name]
            grid = triton.cdiv(max(lengths), OWN.value), heads, len(lengths)
            with torch.cuda.device_of(clips):
                kernel[grid](
                    *arguments, clips, *shape, met, num_stages=stages, maxnreg=registers, enable_fp_fusion=True
                )

        band, output = projected.new_empty(frames, heads * columns), projected.new_empty(frames, heads * size)
        log_sums = projected.new_empty(frames * heads, dtype=torch.float32)
        launch(_forward, "forward", projected, table, band, output, log_sums)
        ctx.launch, ctx.heads, ctx.slots = launch, heads, frames // OWN.value + len(lengths)
        ctx.save_for_backward(projected, table, band, output, log_sums)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        projected, table, band, output, log_sums = ctx.saved_tensors
        d_projected, notes = torch.empty_like(projected), log_sums.new_empty(3 * ctx.heads * ctx.slots * OWN.value)
        d_band, d_tables = torch.empty_like(band), table.new_zeros(ctx.slots * ctx.heads, *table.shape)
        shared = projected, band, gradients[0].contiguous(), d_projected, notes, ctx.slots
        ctx.launch(_backward_to_queries, "queries", *shared, table, output, log_sums, d_band, d_tables)
        ctx.launch(_backward_to_keys, "keys", *shared)
        d_offsets = None
        if len(table):
            d_table = d_tables.sum(0, dtype=torch.float32)
            d_offsets = d_table[ctx.distinct]
            d_offsets[-1] += d_table[ctx.distinct.stop :].sum(0)
        return d_projected, None, d_offsets, None, None, None

"""Self-attention within each clip of a packed batch, with w2v-BERT's relative positions.

Stock builds a T x T x 64 table of position vectors in every layer. Only 73 distances exist, so here the queries meet
those 73 vectors alone. Softmax ignores a constant in a row, so the far-left vector is subtracted from all. What
remains is a band about the diagonal, added through a strided view, and one constant to the right of it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ethio_lightning.model import gpu
from ethio_lightning.model.linear import linear

SCORES_AT_ONCE = {"cpu": 3_000_000, "cuda": 64_000_000}
"""On a CPU, what its cache holds. On a GPU, enough to fill it with few launches."""
_ALIGNMENT = 16
"""Aligned sizes make matrix products faster, and leave fewer shapes to prepare kernels for."""


@dataclass(frozen=True)
class Block:
    """Heads, of one clip or of several alike in length, whose scores are computed together."""

    heads: int
    rows: int
    columns: int
    first_query: int
    first_key: int
    keys_in_all: int
    beyond_clip: Tensor
    """For each head, which of the columns after `keys_in_all` hold no key of its clip."""

    def queries(self, padded: Tensor) -> Tensor:
        return padded[self.first_query : self.first_query + self.heads * self.rows].view(self.heads, self.rows, -1)

    def keys(self, padded: Tensor) -> Tensor:
        return padded[self.first_key : self.first_key + self.heads * self.columns].view(self.heads, self.columns, -1)


@dataclass(frozen=True)
class Regrouping:
    """From rows ordered by (frame, head) to the padded rows of the blocks, and back."""

    to_padded: Tensor
    to_packed: Tensor


@dataclass(frozen=True)
class Plan:
    blocks: list[Block]
    queries: Regrouping
    keys: Regrouping
    left: int
    """Empty columns before the first key, so that the band never runs off a row."""


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _groups(lengths: tuple[int, ...], heads: int, margin: int, limit: int) -> Iterator[tuple[int, int, int]]:
    """Ranges of (clip, head) pairs, each with the rows that its longest clip needs."""
    first, rows = 0, _aligned(lengths[0])
    for pair in range(1, len(lengths) * heads):
        needed = _aligned(lengths[pair // heads])
        joint = max(rows, needed)
        count = pair - first
        # An even count of heads shares out evenly among threads.
        full = count % 2 == 0 and (count + 2) * joint * (joint + margin) > limit
        if full or 4 * min(rows, needed) < 3 * joint:
            yield first, pair, rows
            first, joint = pair, needed
        rows = joint
    yield first, len(lengths) * heads, rows


@lru_cache(maxsize=4)
def _plan(
    lengths: tuple[int, ...], valid: tuple[int, ...], heads: int, reach: tuple[int, int], device: torch.device
) -> Plan:
    def on_device(array: np.ndarray) -> Tensor:
        return gpu.send(torch.from_numpy(array), device)

    def regrouping(sources: list[np.ndarray]) -> Regrouping:
        source = np.concatenate(sources)
        to_packed = np.empty(sum(lengths) * heads, np.int64)
        to_packed[source[source >= 0]] = np.flatnonzero(source >= 0)
        # Padding repeats row 0, which is masked as a key and dropped as a query.
        return Regrouping(on_device(source.clip(min=0)), on_device(to_packed))

    left = reach[0]
    starts, sizes, keys_of_clip = np.cumsum([0, *lengths]), np.array(lengths), np.array(valid)
    blocks, query_sources, key_sources = [], [], []
    first_query = first_key = 0
    for first, last, rows in _groups(lengths, heads, sum(reach), SCORES_AT_ONCE[device.type]):
        clip, head = np.divmod(np.arange(first, last)[:, None], heads)
        columns = _aligned(rows + sum(reach))
        frame = np.arange(columns) - left
        source = np.where((frame >= 0) & (frame < sizes[clip]), (starts[clip] + frame) * heads + head, -1)
        key_sources.append(source.ravel())
        query_sources.append(source[:, left : left + rows].ravel())
        keys_in_all = left + int(keys_of_clip[clip].min())
        beyond_clip = on_device((frame[keys_in_all:] >= keys_of_clip[clip])[:, None])
        blocks.append(Block(last - first, rows, columns, first_query, first_key, keys_in_all, beyond_clip))
        first_query += (last - first) * rows
        first_key += (last - first) * columns
    return Plan(blocks, regrouping(query_sources), regrouping(key_sources), left)


def _band(scores: Tensor, width: int) -> Tensor:
    """Row i's columns i to i + width, where the keys within reach of query i lie."""
    heads, rows, columns = scores.shape
    return scores.as_strided((heads, rows, width), (rows * columns, columns + 1, 1))


def _right_of_band(block: Block, width: int, like: Tensor) -> Tensor:
    """Ones to the right of the band: a corner of one triangle that serves every length."""
    return _triangle(-(-block.columns // 1024) * 1024, width, like.dtype, like.device)[: block.rows, : block.columns]


@lru_cache(maxsize=4)
def _triangle(size: int, diagonal: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.ones(size, size, dtype=dtype, device=device).triu_(diagonal)


def _probabilities(block: Block, left: int, query: Tensor, key: Tensor, relative: Tensor | None) -> Tensor:
    scores = torch.bmm(block.queries(query), block.keys(key).mT)
    if relative is not None:
        bias, width = block.queries(relative), relative.shape[1]
        _band(scores, width).add_(bias)
        scores.addcmul_(bias[..., -1:], _right_of_band(block, width, scores))
    scores[..., :left] = -math.inf
    scores[..., block.keys_in_all :].masked_fill_(block.beyond_clip, -math.inf)
    return scores.softmax(-1)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        positions: Tensor | None,
        plan: Plan,
        dropout: float,
        keep: bool,
    ) -> Tensor:
        query = query.index_select(0, plan.queries.to_padded)
        key, value = key.index_select(0, plan.keys.to_padded), value.index_select(0, plan.keys.to_padded)
        relative = None if positions is None else query @ positions.T
        output = torch.empty_like(query)
        kept: list[Tensor | None] = []
        for block in plan.blocks:
            weights = _probabilities(block, plan.left, query, key, relative)
            noise = F.dropout(torch.ones_like(weights), dropout) if dropout else None
            torch.bmm(weights if noise is None else weights * noise, block.keys(value), out=block.queries(output))
            kept += [weights if keep else None, noise]
        ctx.plan, ctx.keep = plan, keep
        ctx.save_for_backward(query, key, value, positions, *kept)
        return output.index_select(0, plan.queries.to_packed)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        plan: Plan = ctx.plan
        query, key, value, positions, *kept = ctx.saved_tensors
        d_output = torch.zeros_like(query).index_copy_(0, plan.queries.to_packed, gradients[0])
        d_query, d_key, d_value = torch.empty_like(query), torch.empty_like(key), torch.empty_like(value)
        relative = None if positions is None or ctx.keep else query @ positions.T
        d_relative = None if positions is None else query.new_empty(len(query), len(positions))
        for block, weights, noise in zip(plan.blocks, kept[::2], kept[1::2], strict=True):
            if weights is None:
                weights = _probabilities(block, plan.left, query, key, relative)
            d_block = block.queries(d_output)
            torch.bmm((weights if noise is None else weights * noise).mT, d_block, out=block.keys(d_value))
            d_weights = torch.bmm(d_block, block.keys(value).mT)
            d_weights = d_weights if noise is None else d_weights * noise
            d_scores = torch._softmax_backward_data(d_weights, weights, -1, weights.dtype)
            torch.bmm(d_scores, block.keys(key), out=block.queries(d_query))
            torch.bmm(d_scores.mT, block.queries(query), out=block.keys(d_key))
            if d_relative is not None:
                d_bias, width = block.queries(d_relative), len(positions)
                d_bias.copy_(_band(d_scores, width))
                d_bias[..., -1] += d_scores.mul_(_right_of_band(block, width, d_scores)).sum(-1)
        d_positions = None
        if d_relative is not None:
            d_query.addmm_(d_relative, positions)
            d_positions = d_relative.T @ query
        d_key, d_value = d_key.index_select(0, plan.keys.to_packed), d_value.index_select(0, plan.keys.to_packed)
        return d_query.index_select(0, plan.queries.to_packed), d_key, d_value, d_positions, None, None, None


def keeps_weights(device: torch.device) -> bool:
    """A GPU computes the T x T weights again in the backward pass; a CPU has more memory to spare than time."""
    return device.type == "cpu"


def project(hidden: Tensor, *denses: nn.Linear) -> list[Tensor]:
    """The queries, keys and values, one row a frame. Compiled code joins them into one product, which is faster."""
    if not torch.compiler.is_compiling():
        return [linear(hidden, dense) for dense in denses]
    weight, bias = torch.cat([dense.weight for dense in denses]), torch.cat([dense.bias for dense in denses])
    return [F.linear(hidden, weight, bias)]


def attend(
    projections: Sequence[Tensor],
    lengths: tuple[int, ...],
    valid: tuple[int, ...],
    heads: int,
    dropout: float = 0.0,
    positions: Tensor | None = None,
    left: int = 0,
) -> Tensor:
    """`projections` are what `project` gave. `positions[left]` is for distance 0."""
    device, joined = projections[0].device, len(projections) == 1
    with torch.autocast(device.type, enabled=False):
        offsets = None if positions is None else (positions - positions[0]).to(projections[0].dtype)
        if not dropout and gpu.has_kernels(device):
            from ethio_lightning.model.gpu.attention import TiledAttention

            projected = projections[0] if joined else torch.cat(list(projections), 1)
            return TiledAttention.apply(projected, heads, offsets, left, lengths, valid)
        parts = projections[0].chunk(3, 1) if joined else projections
        query, key, value = (part.reshape(len(part) * heads, -1) for part in parts)
        reach = (0, 0) if positions is None else (left, len(positions) - 1 - left)
        plan = _plan(lengths, valid, heads, reach, device)
        keep = torch.is_grad_enabled() and keeps_weights(device)
        output: Tensor = _Attention.apply(query * query.shape[1] ** -0.5, key, value, offsets, plan, dropout, keep)
    return output.view(parts[0].shape)

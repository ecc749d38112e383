"""The CTC loss. torch's own makes the host wait for the GPU twice, and sums its gradient in no fixed order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ethio_lightning.model.gpu import send


@triton.jit(do_not_specialize=["frames", "symbols", "width"])
def _sum_paths(
    scores: tl.tensor, labels: tl.tensor, sizes: tl.tensor, paths: tl.tensor, frames: tl.tensor, symbols: tl.tensor,
    width: tl.tensor, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """The log-probability of all paths up to each frame and state; a second program does so from the other end."""
    clip, clips, mirrored = tl.program_id(0).to(tl.int64), tl.num_programs(0), tl.program_id(1)
    length, count, way = tl.load(sizes + 2 * clip), tl.load(sizes + 2 * clip + 1), 1 - 2 * mirrored
    order = tl.arange(0, PADDED)
    states, real = mirrored * (count - 1) + way * order, order < count
    label = tl.load(labels + clip * width + states, real, 0)
    steps, skips = real & (order > 0), real & (order > 1)
    skips &= label != tl.load(labels + clip * width + states - 2 * way, skips, 0)
    paths += (mirrored * clips + clip) * frames * width + states
    reached = tl.where(order < 2, 0.0, -float("inf"))
    for turn in range(length):
        frame = mirrored * (length - 1) + way * turn
        here, row = reached + tl.load(scores + (frame * clips + clip) * symbols + label), paths + frame * width
        tl.store(row, here, real)
        tl.debug_barrier()
        one, two = tl.load(row - way, steps, -float("inf")), tl.load(row - 2 * way, skips, -float("inf"))
        top = tl.maximum(tl.maximum(here, one), tl.maximum(two, -1e30))
        reached = top + tl.log(tl.exp(here - top) + tl.exp(one - top) + tl.exp(two - top))


class CtcLoss(torch.autograd.Function):
    """Each clip's loss, from log-probabilities by (frame, clip, symbol)."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, targets: Sequence[Sequence[int]], valid: Sequence[int], blank: int) -> Tensor:
        scores, counts = scores.contiguous(), [2 * len(target) + 1 for target in targets]
        (frames, clips, symbols), width = scores.shape, max(counts)
        states = np.full((clips, width), blank)
        for row, target in zip(states, targets, strict=True):
            row[1 : 2 * len(target) : 2] = target
        labels = send(torch.from_numpy(states), scores.device)
        sizes = send(torch.tensor([*zip(valid, counts, strict=True)], dtype=torch.int32), scores.device)
        paths = scores.new_full((2, clips, frames, width), -torch.inf)
        padded = max(512, triton.next_power_of_2(width))
        with torch.cuda.device_of(scores):
            _sum_paths[clips, 2](scores, labels, sizes, paths, frames, symbols, width, padded, num_warps=16)
        losses = -paths[1, :, 0, :2].logsumexp(1)
        ctx.save_for_backward(scores, labels, paths, losses)
        return losses

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        scores, labels, paths, losses = ctx.saved_tensors
        emitted = scores.transpose(0, 1).gather(2, labels[:, None].expand_as(paths[0]))
        shares = (paths[0] + paths[1]).sub_(emitted).add_(losses[:, None, None]).exp_()
        of_symbol = labels[..., None] == torch.arange(scores.shape[2], device=labels.device)
        return (shares @ (of_symbol * -gradients[0][:, None, None])).transpose(0, 1), None, None, None

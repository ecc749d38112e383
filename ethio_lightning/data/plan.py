"""The step plan: which clips make each optimizer step, and how a step is cut up.

The clips of step n depend only on the seed, the clips' lengths and weights, and n. So the loader's state is one
integer, and a run can resume on another number of ranks.
"""

import math

import numpy as np
from numpy.typing import NDArray

type Indices = NDArray[np.intp]

_STEPS_SORTED_TOGETHER = 16
"""More would even out lengths further, but would also sort languages apart, since their lengths differ."""


class StepPlan:
    def __init__(
        self, lengths: NDArray[np.int64], batch_size: int, seed: int, weights: NDArray[np.float64] | None = None
    ) -> None:
        self.lengths, self.batch_size, self.seed = lengths, batch_size, seed
        self.weights = None if weights is None or np.ptp(weights) == 0 else weights
        self.steps_per_epoch = math.ceil(len(lengths) / batch_size)
        self._epoch: tuple[int, Indices, Indices] | None = None

    def _draw(self, random: np.random.Generator) -> Indices:
        """An epoch's clips. Each comes its weight's share of the time, rounded up or down."""
        count = len(self.lengths)
        order = random.permutation(count)
        if self.weights is None:
            return order
        edges = np.cumsum(self.weights[order])
        marks = (np.arange(count) + random.random()) * (edges[-1] / count)
        return random.permutation(order[np.searchsorted(edges, marks, side="right").clip(max=count - 1)])

    def _plan_epoch(self, epoch: int) -> tuple[int, Indices, Indices]:
        random = np.random.default_rng([self.seed, epoch])
        clips = self._draw(random)
        # A small corpus gets small pools, or every epoch would have the same steps.
        pool = self.batch_size * min(_STEPS_SORTED_TOGETHER, max(1, self.steps_per_epoch // 4))
        clips = clips[np.lexsort((self.lengths[clips], np.arange(len(clips)) // pool))]
        return epoch, clips, random.permutation(self.steps_per_epoch)

    def clips(self, step: int) -> Indices:
        """The clips of a step, counted from 1.

        One step an epoch is short where the batch does not divide the corpus.
        """
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        # Loader threads ask at once, and at an epoch's end for different epochs.
        planned = self._epoch
        if planned is None or planned[0] != epoch:
            planned = self._epoch = self._plan_epoch(epoch)
        _, clips, steps = planned
        first = steps[position] * self.batch_size
        return clips[first : first + self.batch_size]


def share_of_rank(lengths: NDArray[np.int64], rank: int, world_size: int) -> list[int]:
    """Positions in `lengths`, longest first: each clip goes to the rank that has the least audio so far."""
    loads, share = [0] * world_size, []
    for position in np.argsort(-lengths, kind="stable").tolist():
        lightest = loads.index(min(loads))
        loads[lightest] += int(lengths[position]) + 1
        if lightest == rank:
            share.append(position)
    return share


def micro_batches(positions: list[int], lengths: NDArray[np.int64], budget: float) -> list[list[int]]:
    """Runs of clips whose lengths add up to no more than the budget; a longer clip goes alone."""
    batches: list[list[int]] = []
    used = math.inf
    for position in positions:
        if not batches or used + lengths[position] > budget:
            batches.append([])
            used = 0
        batches[-1].append(position)
        used += lengths[position]
    return batches

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ethio_lightning.data.plan import StepPlan, micro_batches, share_of_rank

lengths = st.lists(st.integers(1, 1000), min_size=1, max_size=200).map(np.array)


@given(lengths, st.integers(1, 12), st.integers(0, 2))
def test_every_clip_comes_once_an_epoch_whatever_was_asked_before(lengths, batch, epoch):
    plan = StepPlan(lengths, batch, seed=1)
    steps = range(epoch * plan.steps_per_epoch + 1, (epoch + 1) * plan.steps_per_epoch + 1)
    assert sorted(np.concatenate([plan.clips(step) for step in steps])) == list(range(len(lengths)))
    assert np.array_equal(plan.clips(steps[0]), StepPlan(lengths, batch, seed=1).clips(steps[0]))


@given(lengths, st.integers(1, 5), st.integers(1, 3000))
def test_ranks_and_micro_batches_share_out_a_step(lengths, world_size, budget):
    shares = [share_of_rank(lengths, rank, world_size) for rank in range(world_size)]
    batches = [batch for share in shares for batch in micro_batches(share, lengths, budget)]
    assert sorted(position for batch in batches for position in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or lengths[batch].sum() <= budget for batch in batches)
    assert np.ptp([(lengths[share] + 1).sum() for share in shares]) <= lengths.max() + 1


def test_steps_group_lengths_and_follow_weights():
    lengths = np.random.default_rng(0).integers(1, 1000, 4000)
    assert np.mean([lengths[StepPlan(lengths, 32, 0).clips(step)].std() for step in range(1, 20)]) < lengths.std() / 4
    plan = StepPlan(lengths, 40, 0, np.repeat([3.0, 1.0], [1000, 3000]))
    drawn = Counter(clip < 1000 for step in range(1, 101) for clip in plan.clips(step).tolist())
    assert drawn == {True: 2000, False: 2000}

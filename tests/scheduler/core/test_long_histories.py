"""A buffer with thousands of views in use orders its jobs as one with a few does."""

import random

import numpy as np
import pytest

from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob

SIZE = 20_000


class Use(BaseJob):
    """Knows all that it follows, however indirectly, as a set of bits."""

    def __init__(self, number):
        BaseJob.__init__(self, None, "use")
        self.behind = 1 << number

    def follow(self, producer):
        self.behind |= producer.behind


def starts(order):
    ascending = list(range(0, SIZE, 4))
    shuffled = random.Random(1).sample(ascending, len(ascending))
    return {"ascending": ascending, "descending": ascending[::-1], "random": shuffled}[order]


@pytest.mark.parametrize("order", ["ascending", "descending", "random"])
def test_disjoint_views_stay_independent_and_in_short_lists(order):
    resource, uses = Resource(SIZE, None, None), {}
    for number, lo in enumerate(starts(order)):
        uses[lo] = Use(number)
        resource.order(uses[lo], lo, lo + 2, True)
        assert uses[lo].behind == 1 << number and len(resource.intervals) < 600
    for lo in starts("random")[:-1]:
        reader = Use(SIZE)
        resource.order(reader, lo + 1, min(lo + 5, SIZE), False)
        assert reader.behind == 1 << SIZE | uses[lo].behind | uses.get(lo + 4, uses[lo]).behind
    whole = Use(len(uses))
    resource.order(whole, 0, SIZE, True)
    assert whole.behind & (2 << len(uses)) - 1 == (2 << len(uses)) - 1
    assert resource.edges == [0, SIZE]


@pytest.mark.parametrize("seed", range(3))
def test_every_conflict_is_followed_while_jobs_retire(seed):
    rng, resource, uses = random.Random(seed), Resource(SIZE, None, None), []
    los, his, writers = np.zeros((3, 6000), int)
    retired = 0
    for number in range(len(los)):
        lo, writes = rng.randrange(SIZE), rng.random() < 0.5
        hi = min(SIZE, lo + rng.randint(1, 5000 if rng.random() < 0.003 else 6))
        uses.append(Use(number))
        resource.users += 1
        resource.order(uses[-1], lo, hi, writes)
        conflicts = np.flatnonzero((los < hi) & (lo < his) & (writers | writes)).tolist()
        assert all(uses[-1].behind >> each & 1 for each in conflicts if each >= retired)
        los[number], his[number], writers[number] = lo, hi, writes
        while retired < (len(uses) if number in (3000, len(los) - 1) else number - 2000):
            uses[retired].retired = True
            resource.leave()
            retired += 1
    assert resource.edges == [0, SIZE] and resource.intervals[0].writer is None

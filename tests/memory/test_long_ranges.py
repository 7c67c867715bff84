"""A set of ranges that outgrows one list, against an array of flags."""

import random

import numpy as np
import pytest

from gpuq.memory.ranges import Ranges

SIZE = 6000


def runs(flags, lo, hi):
    edges = lo + np.flatnonzero(np.diff(flags[lo:hi], prepend=False, append=False))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_thousands_of_ranges_act_as_a_set_of_integers(seed):
    rng, ranges, flags = random.Random(seed), Ranges(), np.zeros(SIZE, bool)
    starts = list(range(0, SIZE, 2))[:: -1 if seed else 1]
    if seed > 1:
        rng.shuffle(starts)
    for lo in starts:
        ranges.add(lo, lo + 1)
        flags[lo] = True
    before, twin = runs(flags, 0, SIZE), ranges.copy()
    # Lists are cut in halves, so their ends are most often near these.
    seams = [at + by for at in range(0, SIZE, 256) for by in range(4)]

    def span(lengths):
        lo = rng.choice(seams) if rng.random() < 0.5 else rng.randrange(SIZE)
        return lo, min(SIZE, lo + rng.choice(lengths))

    for _ in range(200):
        (lo, hi), adds = span([0, 1, 2, 3] * 15 + [256, 900]), rng.random() < 0.5
        (ranges.add if adds else ranges.remove)(lo, hi)
        flags[lo:hi] = adds
        assert ranges.all() == runs(flags, 0, SIZE)
        lo, hi = span([0, 1, 2, 300, SIZE])
        assert ranges.within(lo, hi) == runs(flags, lo, hi)
        assert ranges.gaps(lo, hi) == runs(~flags, lo, hi)
    ranges.remove(0, SIZE)
    assert not ranges and twin.all() == before

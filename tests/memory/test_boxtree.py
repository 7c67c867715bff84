"""The box tree against a plain list of sets of points."""

import random

import pytest

from gpuq.memory.boxtree import UNBOUNDED, BoxTree


def random_box(rng):
    starts = rng.randrange(12), rng.randrange(60)
    return tuple((start, start + rng.choice([1, 1, 2, 5, 14])) for start in starts)


def meet(first, second, periods):
    return all(
        {at % period for at in range(*a)} & {at % period for at in range(*b)}
        for a, b, period in zip(first, second, periods, strict=True)
    )


@pytest.mark.parametrize("periods", [(12, UNBOUNDED), (UNBOUNDED, UNBOUNDED)])
@pytest.mark.parametrize("seed", range(3))
def test_it_finds_exactly_the_boxes_that_meet_another(seed, periods):
    rng, tree, model = random.Random(seed), BoxTree(periods), {}
    for _ in range(300):
        key = rng.randrange(40) << rng.choice([0, 70])
        if key in model:
            tree.remove(key)
            del model[key]
        else:
            model[key] = random_box(rng)
            tree.add(key, model[key], -key)
        box = random_box(rng)
        wanted = sorted(key for key, each in model.items() if meet(each, box, periods))
        assert [-leaf.value for leaf in tree.meeting(box)] == wanted
        lowest = tree.lowest(box)
        if wanted:
            assert lowest.key in wanted
            assert lowest.box[-1][0] == min(model[key][-1][0] for key in wanted)
        else:
            assert lowest is None
    for key in model:
        tree.remove(key)
    assert tree.root is None

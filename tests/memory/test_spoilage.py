"""Spoiled ranges against a list with an entry for each byte."""

import gc
import random
import weakref

import pytest

from gpuq.memory.storage import Storage


class Counted(int):
    """An offset that counts the comparisons and subtractions that it takes part in."""

    steps = 0


def _counting(name):
    def method(self, other):
        Counted.steps += 1
        return getattr(int, name)(self, other)

    return method


for _name in "__lt__", "__gt__", "__le__", "__ge__", "__sub__", "__rsub__":
    setattr(Counted, _name, _counting(_name))


class Failure(Exception):
    pass


@pytest.mark.parametrize("seed", range(5))
def test_a_range_gives_the_earliest_error_that_is_still_on_it(seed):
    rng, storage, model, order = random.Random(seed), Storage(48), [None] * 48, []
    errors = [Failure(number) for number in range(12)]

    def span():
        lo = rng.randrange(48)
        return lo, min(48, lo + rng.choice([0, 1, 2, 3, 8, 48]))

    for _ in range(400):
        (lo, hi), error = span(), rng.choice([*errors, *[None] * 6])
        model[lo:hi] = [None] * (hi - lo)
        order = [each for each in order if each in model]
        if error is None:
            storage.unspoil(lo, hi)
        else:
            storage.spoil(lo, hi, error)
            model[lo:hi] = [error] * (hi - lo)
            order += [error] * (error not in order and lo < hi)
        lo, hi = span()
        assert storage.spoiler(lo, hi) is next((e for e in order if e in model[lo:hi]), None)
        assert bool(storage.spoiled) == any(model)


@pytest.mark.parametrize("order", ["ascending", "descending", "shuffled"])
def test_a_row_takes_hardly_more_steps_among_ten_times_as_many(order):
    def steps_each(n):
        storage, rows = Storage(256 * n), [Counted(256 * row) for row in range(n)]
        if order == "descending":
            rows.reverse()
        elif order == "shuffled":
            random.Random(0).shuffle(rows)
        errors, Counted.steps = [Failure() for _ in rows], 0
        for lo, error in zip(rows, errors, strict=True):
            storage.spoil(lo, Counted(lo + 256), error)
        for lo, error in zip(rows, errors, strict=True):
            assert storage.spoiler(Counted(0), Counted(256 * n)) is error
            assert storage.spoiler(lo, Counted(lo + 256)) is error
            storage.unspoil(lo, Counted(lo + 256))
        assert not storage.spoiled
        return Counted.steps / n

    assert 0 < steps_each(1000) <= 2 * steps_each(100)


@pytest.mark.parametrize("end", [Storage.clear, lambda storage: storage.unspoil(4, 8)])
def test_an_error_is_let_go_with_no_help_from_the_collector(end):
    storage, error = Storage(12), Failure()
    storage.spoil(0, 12, Failure())
    storage.spoil(4, 8, error)
    error = weakref.ref(error)
    gc.disable()
    try:
        end(storage)
        assert error() is None
    finally:
        gc.enable()

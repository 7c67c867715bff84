"""Many pending arrays whose bounds overlap: what is refused, and how many are compared."""

import random

import numpy as np
import pytest

from gpuq import ArgumentError
from gpuq.memory import borrows as module
from gpuq.memory.borrows import ArrayBorrow, Borrows

SHAPES = [(720,), (24, 30), (10, 72), (6, 8, 15)]


def random_view(rng):
    """A function that takes the same elements of any flat array of 720."""
    shape, index = rng.choice(SHAPES), []
    for length in shape:
        start, step = rng.randrange(length), rng.choice([1, 1, 1, 2, 3, 7, -1, -4])
        stop = start + step * rng.choice([1, 1, 1, 2, 3, length])
        index.append(slice(start, stop if stop >= 0 else None, step))
    finish = rng.choice([np.asarray, np.transpose])
    return lambda flat: finish(flat.reshape(shape)[tuple(index)])


@pytest.mark.parametrize("seed", range(6))
def test_a_borrow_among_many_is_refused_exactly_when_it_would_race(seed):
    rng, borrows, held, views = random.Random(seed), Borrows(), [], []
    memory, numbers, most = np.zeros(720, "u2"), np.arange(720), 0
    for _ in range(600):
        if held and rng.random() < 0.25:
            borrows.release(held.pop(rng.randrange(len(held)))[0])
            continue
        take, owner = random_view(rng), rng.choice([None, None, None, "a job"])
        views.append(take(memory))
        borrow = ArrayBorrow(views[-1], rng.random() < 0.5, "it", owner)
        elements = set(take(numbers).flat)
        if any(
            elements & theirs and (borrow.writes or other.writes) and not (owner and other.owner)
            for other, theirs in held
        ):
            with pytest.raises(ArgumentError, match="pending job"):
                rng.choice([borrows.hold, borrows.check])(borrow)
        else:
            borrows.hold(borrow)
            held.append((borrow, elements))
        assert all(each.array.flags.writeable == each.writes for each, _ in held)
        most = max(most, len(held))
    for borrow, _ in held:
        borrows.release(borrow)
    assert most > 40 and not borrows.zones and all(view.flags.writeable for view in views)


def test_items_of_other_sizes_and_broadcast_axes_are_found():
    borrows, table = Borrows(), np.zeros((4, 64), "u4")
    for column in table.T[:32]:
        borrows.hold(ArrayBorrow(column, True, "a column", None))
    for view in table.view("u1")[2:, 127], table.view("u8")[3, 15:], np.diagonal(table, 31):
        with pytest.raises(ArgumentError, match="a column"):
            borrows.check(ArrayBorrow(np.broadcast_to(view, (5, *view.shape)), False, "it", None))
    borrows.check(ArrayBorrow(table.view("u1")[:, 128:], False, "it", None))


def _writes(views):
    return [(view, True) for view in views]


def _lattices(n):
    table, m = np.zeros((40, n // 10)), n // 20
    return _writes(table[i::20, j::m] for i in range(20) for j in range(m))


def _columns_beside_reads(n):
    table = np.zeros((4, 2 * n))
    return [use for i in range(n) for use in ((table[:, n:], False), (table[:, i], True))]


def _rows_after_windows(n):
    line = np.zeros(4 * n)
    ends = [(line[:: 4 * n - 1], False)]  # which joins them all in one zone
    windows = [(line[i : i + n], False) for i in range(n)]
    return ends + windows + _writes(line[2 * n : 3 * n].reshape(n, 1))


LAYOUTS = {
    "columns": lambda n: _writes(np.zeros((4, n)).T),
    "reversed columns": lambda n: _writes(np.zeros((4, n))[::-1, ::-1].T),
    "blocks of columns": lambda n: _writes(np.zeros((4, n, 3)).swapaxes(0, 1)),
    "planes of a crop": lambda n: _writes(np.zeros((4, 5, n))[:, 1:4].T),
    "tiles": lambda n: _writes(t for r in np.zeros((20, 2, n // 20, 2)) for t in r.swapaxes(0, 1)),
    "lattices": _lattices,
    "columns beside reads": _columns_beside_reads,
    "rows after windows": _rows_after_windows,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_is_compared_with_only_a_few_of_those_around_it(layout, monkeypatch):
    compared, overlap = [], module.overlap
    monkeypatch.setattr(module, "overlap", lambda *pair: compared.append(1) or overlap(*pair))
    borrows = Borrows()
    held = [ArrayBorrow(view, writes, "it", None) for view, writes in LAYOUTS[layout](400)]
    for borrow in held:
        borrows.hold(borrow)
    assert len(compared) <= 9 * len(held)
    with pytest.raises(ArgumentError, match="will write"):
        borrows.check(ArrayBorrow(held[-1].array, False, "it", None))
    for borrow in held:
        borrows.release(borrow)
    assert not borrows.zones


class Watched(np.ndarray):
    looks = 0

    @property
    def flags(self):
        Watched.looks += 1
        return super().flags


@pytest.mark.parametrize("base_first", [False, True])
def test_a_release_thaws_without_a_look_at_every_other_array(base_first):
    borrows, base = Borrows(), Watched((600,))
    arrays = [base[i : i + 300] for i in range(300)] + [base] * 300
    held = [ArrayBorrow(array, False, "it", None) for array in arrays]
    Watched.looks = 0
    for borrow in held:
        borrows.hold(borrow)
    for borrow in reversed(held) if base_first else held:
        assert not borrow.array.flags.writeable
        borrows.release(borrow)
    assert Watched.looks <= 8 * len(held)
    assert all(array.flags.writeable for array in arrays)


def test_an_array_that_was_read_only_stays_so():
    borrows, array = Borrows(), np.zeros(8)
    array.flags.writeable = False
    borrow = ArrayBorrow(array, False, "it", None)
    borrows.hold(borrow)
    borrows.release(borrow)
    assert not array.flags.writeable

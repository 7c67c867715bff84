"""Ranges, the pool and borrows, each against a model that is too plain to be wrong."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuq import ArgumentError
from gpuq.memory.borrows import ArrayBorrow, Borrows
from gpuq.memory.pool import Pool
from gpuq.memory.ranges import Ranges

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
edges = st.integers(0, 16)


def runs(members):
    """The maximal half-open runs in a set of integers."""
    starts = sorted(each for each in members if each - 1 not in members)
    ends = sorted(each + 1 for each in members if each + 1 not in members)
    return list(zip(starts, ends, strict=True))


@seeded
@given(st.lists(st.tuples(st.booleans(), edges, edges), min_size=5), edges, edges)
def test_ranges_act_as_a_set_of_integers(changes, lo, hi):
    ranges, model, window = Ranges(), set(), set(range(lo, hi))
    for adds, start, end in changes:
        (ranges.add if adds else ranges.remove)(start, end)
        (model.update if adds else model.difference_update)(range(start, end))
        assert ranges.all() == runs(model) and bool(ranges) == bool(model)
        assert ranges.within(lo, hi) == runs(window & model)
        assert ranges.gaps(lo, hi) == runs(window - model)


def chunk(nbytes):
    """All that the pool's books need of an allocation."""
    memory = SimpleNamespace(nbytes=nbytes, close_window=lambda buffer: None, suits=lambda _: True)
    memory.window = lambda start, size: (id(memory), start)
    return memory


@seeded
@given(
    st.lists(
        st.tuples(st.sampled_from("++-t"), st.integers(0, 1500) | st.integers(0, 9000)), min_size=20
    )
)
def test_blocks_never_overlap_and_every_chunk_comes_back(steps):
    pool, taken, chunks = Pool(256, 8 * 4096), [], {}
    for action, number in steps:
        if action == "+":
            block = pool.take(number)
            if block is None:
                for memory in map(chunk, pool.chunks_for([pool.round(number)], 1 << 20)):
                    chunks[id(memory)] = memory
                    pool.add(memory)
                block = pool.take(number)
            assert block.offset % 256 == 0 and max(1, number) <= block.size
            taken.append(block)
        elif action == "-" and taken:
            pool.give(taken.pop(number % len(taken)))
        elif action == "t":
            for memory in pool.trim(number):
                del chunks[id(memory)]
            assert pool.idle() <= number
        spans = sorted((block.buffer, block.offset, block.offset + block.size) for block in taken)
        assert all(end <= chunks[buffer].nbytes for buffer, _, end in spans)
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(spans))
        assert pool.used == sum(block.size for block in taken)
        assert pool.reserved == sum(memory.nbytes for memory in chunks.values())
    for block in taken:
        pool.give(block)
    assert {id(memory) for memory in pool.trim(0)} == set(chunks)
    assert pool.used == pool.reserved == 0


slices = st.builds(slice, edges, edges, st.sampled_from([1, 1, 2, 3, -1, -2]))


@seeded
@given(st.lists(st.tuples(st.sampled_from(["read", "write", "release"]), slices), min_size=15))
def test_a_borrow_is_refused_exactly_when_it_would_race(steps):
    borrows, array, held, views = Borrows(), np.zeros(16, "u4"), [], []
    for action, part in steps:
        if action == "release":
            if held:
                borrows.release(held.pop(part.start % len(held))[0])
            continue
        views.append(array[part])
        borrow, elements = (
            ArrayBorrow(views[-1], action == "write", "it", None),
            set(range(16)[part]),
        )
        if any(elements & theirs and (borrow.writes or other.writes) for other, theirs in held):
            with pytest.raises(ArgumentError, match="pending job"):
                borrows.hold(borrow)
        else:
            borrows.hold(borrow)
            held.append((borrow, elements))
        assert all(each.array.flags.writeable == each.writes for each, theirs in held if theirs)
    for borrow, _ in held:
        borrows.release(borrow)
    assert not borrows.zones and all(view.flags.writeable for view in views)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_an_array_and_its_view_thaw_in_any_order_of_release(order):
    borrows, array = Borrows(), np.zeros(16)
    view = array[4:8]
    held = [ArrayBorrow(each, False, "it", None) for each in (array, view, array)]
    for borrow in held:
        borrows.hold(borrow)
    for position in order:
        assert not held[position].array.flags.writeable
        borrows.release(held[position])
    assert array.flags.writeable and view.flags.writeable

"""Which of many arrays may share memory with another, though their bounds all overlap.

The columns of a matrix span nearly the same addresses. What tells them apart is their phase: the
address modulo the length of a row. So an array is a box, with one range of phases for each stride
that skips some bytes, and its range of addresses last. Arrays that share a byte have boxes that
meet, whatever the periods.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from gpuq.memory.boxtree import UNBOUNDED, Box, BoxTree
from gpuq.memory.raw import Array

# To compare this many arrays one by one takes about as long as to index one.
_FEW = 8

Axes = list[tuple[int, int]]


class Strided(Protocol):
    """An array, and the addresses [lo, hi) that it spans."""

    lo: int
    hi: int
    view: Array


B = TypeVar("B", bound=Strided)


class Footprints(Generic[B]):
    """A set of borrows. They are indexed only once it is searched, and has more than a few."""

    def __init__(self) -> None:
        self._unindexed: dict[B, None] = {}
        self._indexed: dict[B, tuple[BoxTree, int]] = {}
        self._trees: dict[tuple[int, ...], BoxTree] = {}  # by their periods

    def add(self, borrow: B) -> None:
        self._unindexed[borrow] = None

    def absorb(self, other: Footprints[B]) -> None:
        self._unindexed.update(dict.fromkeys([*other._indexed, *other._unindexed]))

    def remove(self, borrow: B) -> None:
        if borrow in self._unindexed:
            del self._unindexed[borrow]
            return
        tree, key = self._indexed.pop(borrow)
        tree.remove(key)
        if tree.root is None:
            del self._trees[tree.periods]

    def near(self, borrow: B) -> Iterator[B]:
        """All that share a byte with `borrow`, and perhaps some that do not."""
        if len(self._unindexed) > _FEW:
            for each in list(self._unindexed):
                self._index(each)
        for tree in self._trees.values():
            for leaf in tree.meeting(_box(borrow, _axes(borrow), tree.periods)):
                yield leaf.value
        for each in self._unindexed:
            if each.lo < borrow.hi and borrow.lo < each.hi:
                yield each

    def _index(self, borrow: B) -> None:
        axes = _axes(borrow)
        strides = sorted({stride for _, stride in axes}, reverse=True)
        periods = (*[each for each in strides if _width(borrow, axes, each) < each], UNBOUNDED)
        box, key = _box(borrow, axes, periods), 0
        for (start, _), period in zip(box, periods, strict=True):
            key = key << period.bit_length() | start
        key = key << 64 | id(borrow)  # one array may be read many times
        if periods not in self._trees:
            self._trees[periods] = BoxTree(periods)
        self._trees[periods].add(key, box, borrow)
        self._indexed[borrow] = self._trees[periods], key
        del self._unindexed[borrow]


def _axes(borrow: Strided) -> Axes:
    """The length and stride of each axis that leads to other bytes, upwards from `borrow.lo`."""
    pairs = zip(borrow.view.shape, borrow.view.strides, strict=True)
    return [(length, abs(stride)) for length, stride in pairs if length > 1 and stride]


def _width(borrow: Strided, axes: Axes, period: int) -> int:
    """How many phases, from that of `borrow.lo` on, cover all its bytes."""
    return borrow.view.itemsize + sum([(length - 1) * (stride % period) for length, stride in axes])


def _box(borrow: Strided, axes: Axes, periods: tuple[int, ...]) -> Box:
    ranges = []
    for period in periods:
        start = borrow.lo % period
        ranges.append((start, start + _width(borrow, axes, period)))
    return tuple(ranges)

"""Which of many arrays may share memory with another, though their bounds all overlap.

The columns of a matrix span nearly the same addresses. What tells them apart is their phase: the
address modulo the length of a row. So an array is a box, with one range of phases for each stride
that skips some bytes, and its range of addresses last. Arrays that share a byte have boxes that
meet, whatever the periods.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuq.memory.boxtree import UNBOUNDED, Box, BoxTree

if TYPE_CHECKING:
    from gpuq.memory.borrows import ArrayBorrow

# To compare this many arrays one by one takes about as long as to index one.
_FEW = 8

Axes = list[tuple[int, int]]


class Footprints:
    """A set of borrows. They are indexed only once it is searched, and has more than a few."""

    def __init__(self) -> None:
        self._loose: dict[ArrayBorrow, None] = {}
        self._indexed: dict[ArrayBorrow, tuple[BoxTree, int]] = {}
        self._trees: dict[tuple[int, ...], BoxTree] = {}  # by their periods

    def add(self, borrow: ArrayBorrow) -> None:
        self._loose[borrow] = None

    def absorb(self, other: Footprints) -> None:
        self._loose.update(dict.fromkeys([*other._indexed, *other._loose]))

    def remove(self, borrow: ArrayBorrow) -> None:
        if borrow in self._loose:
            del self._loose[borrow]
            return
        tree, key = self._indexed.pop(borrow)
        tree.remove(key)
        if tree.root is None:
            del self._trees[tree.periods]

    def near(self, borrow: ArrayBorrow) -> Iterator[ArrayBorrow]:
        """All that share a byte with `borrow`, and perhaps some that do not."""
        if len(self._loose) > _FEW:
            for each in list(self._loose):
                self._index(each)
        for tree in self._trees.values():
            for leaf in tree.meeting(_box(borrow, _axes(borrow), tree.periods)):
                yield leaf.value
        for each in self._loose:
            if each.lo < borrow.hi and borrow.lo < each.hi:
                yield each

    def _index(self, borrow: ArrayBorrow) -> None:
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
        del self._loose[borrow]


def _axes(borrow: ArrayBorrow) -> Axes:
    """The length and stride of each axis that leads to other bytes, upwards from `borrow.lo`."""
    pairs = zip(borrow.view.shape, borrow.view.strides, strict=True)
    return [(length, abs(stride)) for length, stride in pairs if length > 1 and stride]


def _width(borrow: ArrayBorrow, axes: Axes, period: int) -> int:
    """How many phases, from that of `borrow.lo` on, cover all its bytes."""
    return borrow.view.itemsize + sum([(length - 1) * (stride % period) for length, stride in axes])


def _box(borrow: ArrayBorrow, axes: Axes, periods: tuple[int, ...]) -> Box:
    ranges = []
    for period in periods:
        start = borrow.lo % period
        ranges.append((start, start + _width(borrow, axes, period)))
    return tuple(ranges)

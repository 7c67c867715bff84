"""A set of byte ranges."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import chain
from operator import itemgetter

# An insertion moves every later edge of its list. Moving this many takes about as long as a call.
_MOST_EDGES = 512
_first, _last = itemgetter(0), itemgetter(-1)


class Ranges:
    """Half-open ranges, kept as sorted edges: lo, hi, lo, hi, ...

    The edges are cut into short lists, each of one or more whole ranges.
    """

    def __init__(self, lo: int = 0, hi: int = 0) -> None:
        self._lists = [[lo, hi]] if lo < hi else []

    def __bool__(self) -> bool:
        return bool(self._lists)

    def copy(self) -> Ranges:
        other = Ranges()
        other._lists = [edges.copy() for edges in self._lists]
        return other

    def add(self, lo: int, hi: int) -> None:
        self._paint(lo, hi, 0)

    def remove(self, lo: int, hi: int) -> None:
        self._paint(lo, hi, 1)

    def all(self) -> list[tuple[int, int]]:
        return [(edges[i], edges[i + 1]) for edges in self._lists for i in range(0, len(edges), 2)]

    def within(self, lo: int, hi: int) -> list[tuple[int, int]]:
        """The parts of [lo, hi) that are in the set."""
        return self._parts(lo, hi, 1)

    def gaps(self, lo: int, hi: int) -> list[tuple[int, int]]:
        """The parts of [lo, hi) that are not."""
        return self._parts(lo, hi, 0)

    def _around(self, lo: int, hi: int) -> tuple[int, int]:
        """A run of lists with every edge from `lo` to `hi`. It is empty only if the set is."""
        count = len(self._lists)
        if count <= 1:
            return 0, count
        start = bisect_left(self._lists, lo, 0, count - 1, key=_last)
        return start, bisect_right(self._lists, hi, start + 1, key=_first)

    def _paint(self, lo: int, hi: int, parity: int) -> None:
        # A position is in the set when an odd number of edges lie before it. A new edge is
        # needed only where the state outside [lo, hi) differs from the one painted.
        if lo < hi and not self._lists:
            if not parity:
                self._lists.append([lo, hi])
        elif lo < hi:
            start, stop = self._around(lo, hi)
            edges = self._lists[start]
            if stop > start + 1:
                edges += self._lists[stop - 1]  # the lists between them are painted over
            first, last = bisect_left(edges, lo), bisect_right(edges, hi)
            edges[first:last] = [lo] * (first % 2 == parity) + [hi] * (last % 2 == parity)
            if len(edges) > _MOST_EDGES:
                half = len(edges) // 4 * 2
                self._lists[start:stop] = edges[:half], edges[half:]
            else:
                del self._lists[start + bool(edges) : stop]

    def _parts(self, lo: int, hi: int, parity: int) -> list[tuple[int, int]]:
        if lo >= hi:
            return []
        start, stop = self._around(lo, hi)
        edges = self._lists[start] if stop == start + 1 else list(chain(*self._lists[start:stop]))
        first, last = bisect_right(edges, lo), bisect_left(edges, hi)
        cuts = [lo, *edges[first:last], hi]
        return [(cuts[i], cuts[i + 1]) for i in range(first % 2 != parity, len(cuts) - 1, 2)]

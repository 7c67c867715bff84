"""A set of byte ranges."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import chain
from operator import itemgetter

# An insertion moves every later edge of its list. Moving this many takes about as long as a call.
_MOST_EDGES = 512
_NO_LISTS: list[list[int]] = []
_first, _last = itemgetter(0), itemgetter(-1)


class Ranges:
    """Half-open ranges, kept as sorted edges: lo, hi, lo, hi, ...

    The edges are cut into short lists, each of one or more whole ranges. But most sets never have
    two ranges, and until then are just [_lo, _hi), which is far quicker.
    """

    def __init__(self, lo: int = 0, hi: int = 0) -> None:
        self._lo = lo
        self._hi = max(self._lo, hi)
        self._lists: list[list[int]] = _NO_LISTS

    def __bool__(self) -> bool:
        return self._lo < self._hi or bool(self._lists)

    def copy(self) -> Ranges:
        other = Ranges(self._lo, self._hi)
        if self._lists:
            other._lists = [edges.copy() for edges in self._lists]
        return other

    def add(self, lo: int, hi: int) -> None:
        if lo >= hi:
            return
        if not self._lists and self._lo == self._hi:
            self._lo, self._hi = lo, hi
        elif not self._lists and lo <= self._hi and self._lo <= hi:
            self._lo, self._hi = min(lo, self._lo), max(hi, self._hi)
        else:
            self._paint(lo, hi, 0)

    def remove(self, lo: int, hi: int) -> None:
        if lo >= hi:
            return
        if self._lists or (self._lo < lo and hi < self._hi):
            self._paint(lo, hi, 1)
        elif lo <= self._lo:
            self._lo = min(max(self._lo, hi), self._hi)
        else:
            self._hi = min(self._hi, lo)

    def all(self) -> list[tuple[int, int]]:
        if not self._lists:
            return [(self._lo, self._hi)] if self._lo < self._hi else []
        return [(edges[i], edges[i + 1]) for edges in self._lists for i in range(0, len(edges), 2)]

    def within(self, lo: int, hi: int) -> list[tuple[int, int]]:
        """The parts of [lo, hi) that are in the set."""
        if self._lists:
            return self._parts(lo, hi, 1)
        lo, hi = max(lo, self._lo), min(hi, self._hi)
        return [(lo, hi)] if lo < hi else []

    def gaps(self, lo: int, hi: int) -> list[tuple[int, int]]:
        """The parts of [lo, hi) that are not."""
        if self._lists:
            return self._parts(lo, hi, 0)
        first, last = max(lo, self._lo), min(hi, self._hi)
        if first >= last:
            return [(lo, hi)] if lo < hi else []
        found = [(lo, first)] if lo < first else []
        if last < hi:
            found.append((last, hi))
        return found

    def _around(self, lo: int, hi: int) -> tuple[int, int]:
        """A run of lists with every edge from `lo` to `hi`."""
        count = len(self._lists)
        if count <= 1:
            return 0, count
        start = bisect_left(self._lists, lo, 0, count - 1, key=_last)
        return start, bisect_right(self._lists, hi, start + 1, key=_first)

    def _paint(self, lo: int, hi: int, parity: int) -> None:
        # A position is in the set when an odd number of edges lie before it. A new edge is
        # needed only where the state outside [lo, hi) differs from the one painted.
        if not self._lists:
            self._lists, self._lo, self._hi = [[self._lo, self._hi]], 0, 0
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

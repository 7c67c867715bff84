"""A set of byte ranges."""

from __future__ import annotations

from bisect import bisect_left, bisect_right


class Ranges:
    """Half-open ranges, kept as one sorted list of edges: lo, hi, lo, hi, ..."""

    def __init__(self, lo: int = 0, hi: int = 0) -> None:
        self.edges = [lo, hi] if lo < hi else []

    def __bool__(self) -> bool:
        return bool(self.edges)

    def add(self, lo: int, hi: int) -> None:
        self._paint(lo, hi, 0)

    def remove(self, lo: int, hi: int) -> None:
        self._paint(lo, hi, 1)

    def all(self) -> list[tuple[int, int]]:
        return list(zip(self.edges[::2], self.edges[1::2], strict=True))

    def within(self, lo: int, hi: int) -> list[tuple[int, int]]:
        """The parts of [lo, hi) that are in the set."""
        return self._parts(lo, hi, 1)

    def gaps(self, lo: int, hi: int) -> list[tuple[int, int]]:
        """The parts of [lo, hi) that are not."""
        return self._parts(lo, hi, 0)

    def _paint(self, lo: int, hi: int, parity: int) -> None:
        # A position is in the set when an odd number of edges lie before it. A new edge is
        # needed only where the state outside [lo, hi) differs from the one painted.
        if lo < hi and not self.edges:
            self.edges = [] if parity else [lo, hi]
        elif lo < hi:
            first, last = bisect_left(self.edges, lo), bisect_right(self.edges, hi)
            self.edges[first:last] = [lo] * (first % 2 == parity) + [hi] * (last % 2 == parity)

    def _parts(self, lo: int, hi: int, parity: int) -> list[tuple[int, int]]:
        if lo >= hi:
            return []
        first, last = bisect_right(self.edges, lo), bisect_left(self.edges, hi)
        cuts = [lo, *self.edges[first:last], hi]
        start = int(first % 2 != parity)
        return [(cuts[i], cuts[i + 1]) for i in range(start, len(cuts) - 1, 2)]

"""Which error spoiled which bytes of a buffer."""

from __future__ import annotations

from gpuq.memory.boxtree import UNBOUNDED, BoxTree

_ANY_RANK = (0, UNBOUNDED)


class Cause:
    """An error, its rank among those of one buffer, and how many ranges it accounts for."""

    def __init__(self, error: BaseException, rank: int) -> None:
        self.error = error
        self.rank = rank
        self.ranges = 0


class Spoilage:
    """Disjoint byte ranges, each with its error. True while there is any.

    A range is a box of bytes by rank, so the earliest error in a span is found with no walk over
    the others there.
    """

    def __init__(self) -> None:
        self._tree = BoxTree((UNBOUNDED, UNBOUNDED))
        self._causes: dict[BaseException, Cause] = {}
        self._ranked = 0

    def __bool__(self) -> bool:
        return bool(self._causes)

    def add(self, lo: int, hi: int, error: BaseException) -> None:
        """`error` replaces any other on [lo, hi), which is not empty."""
        self.remove(lo, hi)
        if error not in self._causes:
            self._causes[error] = Cause(error, self._ranked)
            self._ranked += 1
        self._insert(lo, hi, self._causes[error])

    def remove(self, lo: int, hi: int) -> None:
        for leaf in list(self._tree.meeting(((lo, hi), _ANY_RANK))):
            (start, end), cause = leaf.box[0], leaf.value
            self._tree.remove(start)
            if start < lo:
                self._insert(start, lo, cause)
            if hi < end:
                self._insert(hi, end, cause)
            cause.ranges -= 1
            if not cause.ranges:
                del self._causes[cause.error]

    def earliest(self, lo: int, hi: int) -> BaseException | None:
        leaf = self._tree.lowest(((lo, hi), _ANY_RANK))
        error: BaseException | None = None if leaf is None else leaf.value.error
        return error

    def _insert(self, lo: int, hi: int, cause: Cause) -> None:
        self._tree.add(lo, ((lo, hi), (cause.rank, cause.rank + 1)), cause)
        cause.ranges += 1

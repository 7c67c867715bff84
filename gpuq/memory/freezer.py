"""Keeps the user's arrays read-only while jobs read them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuq.memory.raw import Array

_set_writable: Callable[[Array, bool], None] = np.ndarray.setflags  # type: ignore[assignment]


class Frozen:
    """An array that gpuq made read-only."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.readers = 0
        # numpy will not make a view writable before its base, so these wait for this one.
        self.views: dict[int, Frozen] = {}


class Freezer:
    def __init__(self) -> None:
        self._frozen: dict[int, Frozen] = {}  # by the array's id

    def freeze(self, array: Array, writable: bool) -> Frozen | None:
        """Count one more reader. Gives what to `thaw`, or None if the array is left as it is."""
        frozen = self._frozen.get(id(array))
        if frozen is None:
            if not writable:
                return None
            if array.base is not None and self._base(array) is None and not _make_writable(array):
                return None  # numpy could not undo it: it cannot ask the owner, as with DLPack
            frozen = self._frozen[id(array)] = Frozen(array)
        _set_writable(array, False)
        frozen.readers += 1
        return frozen

    def thaw(self, frozen: Frozen) -> None:
        frozen.readers -= 1
        pending = [frozen]
        while pending:
            each = pending.pop()
            if each.readers or self._frozen.get(id(each.array)) is not each:
                continue
            base = None if _make_writable(each.array) else self._base(each.array)
            if base is None:
                del self._frozen[id(each.array)]
                pending += each.views.values()
            else:
                base.views[id(each.array)] = each

    def _base(self, array: Array) -> Frozen | None:
        """The nearest of its bases that is frozen."""
        base = array.base
        while isinstance(base, np.ndarray):
            if id(base) in self._frozen:
                return self._frozen[id(base)]
            base = base.base
        return None


def _make_writable(array: Array) -> bool:
    try:
        _set_writable(array, True)
    except ValueError:
        return False
    return True

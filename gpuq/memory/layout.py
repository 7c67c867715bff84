"""Where the bytes of an array lie, if it is strided or not in native byte order."""

from __future__ import annotations

import functools
import struct
from typing import Any

import numpy as np

from gpuq.memory import raw
from gpuq.memory.raw import Array


class Layout:
    """Lets copies treat `array` as if it were contiguous and native, from its `address` on.

    It `gathers` if the array is their source. `packed` is what _copy.h reads.
    """

    def __init__(self, array: Array, gathers: bool) -> None:
        self.array = array
        self.gathers = gathers
        self.address = raw.locate(array)[0]
        self.order = _order(array.dtype)
        itemsize = array.itemsize
        axes = [
            (1, 0),
            *(axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] > 1),
        ]
        while self.order is None and axes[-1][1] == itemsize:  # a contiguous run is one item
            itemsize *= axes.pop()[0]
        shape, strides = zip(*axes, strict=True)
        fields = (self.address, gathers, itemsize, len(axes), self.order is not None)
        self.packed = struct.pack(f"={5 + 2 * len(axes)}q", *fields, *shape, *strides)
        if self.order is not None:
            self.packed += self.order.tobytes()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """What `copy_strided` does, for the interpreted install."""
        dense, start = (target, source) if self.gathers else (source, target)
        self._copy(self.array, start - self.address, start - self.address + nbytes, dense)

    def _copy(self, part: Array, lo: int, hi: int, dense: int) -> None:
        """Between the bytes [lo, hi) of `part`, and those from `dense` on."""
        if hi - lo == part.nbytes:
            other = raw.view(dense, part)
            np.copyto(*((other, part) if self.gathers else (part, other)))
        elif not part.ndim:
            item, other = raw.window(raw.locate(part)[0], part.nbytes), raw.window(dense, hi - lo)
            places = np.arange(lo, hi) if self.order is None else self.order[lo:hi]
            if self.gathers:
                other[:] = np.where(places < 0, 0, item[places])
            else:
                item[places[places >= 0]] = other[places >= 0]
        else:
            row = part.nbytes // len(part)
            while lo < hi:  # the end of one row, whole rows, and the start of another
                index, skip = divmod(lo, row)
                rows = 0 if skip else (hi - lo) // row
                length = rows * row or min(row - skip, hi - lo)
                inner = part[index : index + rows] if rows else part[index, ...]
                self._copy(inner, skip, skip + length, dense)
                lo, dense = lo + length, dense + length


@functools.lru_cache(16)
def _order(dtype: np.dtype[Any]) -> Array | None:
    """For each byte of a native item, its place in one of `dtype`, or None if all are in place.

    Padding has -1: in a view of some fields, those bytes belong to the others.
    """
    order = _places(dtype)
    return None if np.array_equal(order, np.arange(dtype.itemsize)) else order


def _places(dtype: np.dtype[Any]) -> Array:
    if dtype.fields is not None:
        order = np.full(dtype.itemsize, -1, np.int64)
        for field, offset, *_ in dtype.fields.values():
            inner = _places(field)
            order[offset : offset + field.itemsize] = np.where(inner < 0, -1, inner + offset)
        return order
    if dtype.shape and dtype.itemsize:
        inner, starts = _places(dtype.base), np.arange(0, dtype.itemsize, dtype.base.itemsize)
        return np.where(inner < 0, -1, inner + starts[:, None]).ravel()
    word = {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)
    order = np.arange(dtype.itemsize, dtype=np.int64)
    return order if dtype.isnative else order.reshape(-1, word)[:, ::-1].ravel()

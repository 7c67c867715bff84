"""Where the bytes of an array lie, if it is strided or not in native byte order."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpuq.memory import raw
from gpuq.memory.raw import Array

# A short last axis, such as a picture's channels, becomes part of the item up to so many runs.
_MOST_RUNS = 8


class Run(NamedTuple):
    """Bytes of an item: from `start` in the contiguous form, and from `place` in the array.

    The bytes of each `word` are reversed between the two.
    """

    start: int
    place: int
    length: int
    word: int


class Layout:
    """Lets copies treat `array` as if it were contiguous and native, from its `address` on.

    It `gathers` if the array is their source. `packed` is what _copy.h reads.
    """

    def __init__(self, array: Array, gathers: bool) -> None:
        self.array = array
        self.gathers = gathers
        self.address = raw.locate(array)[0]
        self.runs = runs = _runs(array.dtype, gathers)
        size, axes = array.itemsize, [(1, 0)]
        axes += [axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] > 1]
        while len(axes) > 1:
            count, stride = axes[-1]
            if stride == size and runs == [(0, 0, size, runs[0].word)]:
                runs = [Run(0, 0, size * count, runs[0].word)]
            elif count * len(runs) <= _MOST_RUNS:
                runs = [
                    Run(start + index * size, place + index * stride, length, word)
                    for index in range(count)
                    for start, place, length, word in runs
                ]
            else:
                break
            size *= axes.pop()[0]
        head = self.address, gathers, size, len(axes), len(runs)
        fields = [*head, *chain(*zip(*axes, strict=True), *runs)]
        self.packed = struct.pack(f"={len(fields)}q", *fields)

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
            for start, _, length, word in self.runs:
                at = np.arange(max(lo, start), min(hi, start + length))
                places = at + word - 1 - 2 * ((at - start) % word)
                if self.gathers:
                    other[at - lo] = item[places]
                else:
                    item[places] = other[at - lo]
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
def _runs(dtype: np.dtype[Any], gathers: bool) -> list[Run]:
    """Padding is read but never written: in a view of some fields, it belongs to the others."""
    runs: list[Run] = []
    end = 0
    for run in sorted(_fields(dtype, 0)):
        if gathers and end < run.start:
            _append(runs, Run(end, end, run.start - end, 1))
        _append(runs, run)
        end = max(end, run.start + run.length)
    if not runs or (gathers and end < dtype.itemsize):
        _append(runs, Run(end, end, (dtype.itemsize - end) * gathers, 1))
    return runs


def _append(runs: list[Run], run: Run) -> None:
    if runs and runs[-1].word == run.word and runs[-1].start + runs[-1].length == run.start:
        runs[-1] = runs[-1]._replace(length=runs[-1].length + run.length)
    else:
        runs.append(run)


def _fields(dtype: np.dtype[Any], start: int) -> Iterator[Run]:
    base = dtype
    while base.subdtype is not None:
        base = base.base
    if base.fields is None:
        word = {"c": base.itemsize // 2, "U": 4}.get(base.kind, base.itemsize)
        yield Run(start, start, dtype.itemsize, 1 if base.isnative else max(word, 1))
    elif base.itemsize:
        for at in range(start, start + dtype.itemsize, base.itemsize):
            for name in base.names or ():
                yield from _fields(base[name], at + base.fields[name][1])

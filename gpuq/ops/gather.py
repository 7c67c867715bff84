"""`take`: the elements of an axis that some indices pick."""

from __future__ import annotations

import functools
from math import gcd
from typing import Any, cast

import numpy as np

import gpuq.lang as lang  # not by way of `gpuq`, which is above this folder
from gpuq._errors import ArgumentError
from gpuq._wording import MASK
from gpuq.compiler.intrinsics import require
from gpuq.compiler.source import pin
from gpuq.data.buffer import Buffer
from gpuq.data.checks import check_settled, misplaced, to_array
from gpuq.kernel.scalars import standard_kind
from gpuq.lang import Const
from gpuq.launch.jit import PythonKernel, parsed
from gpuq.memory.raw import Array
from gpuq.ops.axes import Spread, boxes, merged, moved, repeated, spread, units, widest_unit, words
from gpuq.ops.maps import LONG_ROWS, aligned, groups_of, reshaped
from gpuq.ops.script import OpStep, Script

pin(__name__)

_MOST_LENGTH = (1 << 31) - 1


def host_indices(indices: Any, length: int) -> Array:
    """Those that the host has are checked during the call."""
    array = to_array("take: 'indices'", indices)
    check_settled("take: 'indices'", array)
    if array.size and standard_kind(array.dtype) not in ("i", "u"):
        raise misplaced("take: 'indices'", indices, "integers", MASK * (array.dtype.kind == "b"))
    for index in (int(array.min()), int(array.max())) if array.size else ():
        if not -length <= index < length:
            raise ArgumentError(
                f"take: index {index} is out of range for an axis of length {length}."
            )
    return array.astype(np.int32)


def take(script: Script, b: Buffer, indices: Buffer, axis: int | None) -> None:
    if standard_kind(indices.dtype) not in ("i", "u"):
        convert = 'Convert it with gpuq.ops.astype(indices, "int32").'
        raise ArgumentError(
            f"take: 'indices' is {indices.dtype}, but must be integers. "
            f"{MASK if indices.dtype.kind == 'b' else convert}"
        )
    shape, at = (b.size,) if axis is None else b.shape, axis or 0
    before, length, behind = shape[:at], shape[at], shape[at + 1 :]
    if length > _MOST_LENGTH or (indices.size and not length):
        raise ArgumentError(
            f"take: the axis has {length} elements, but must have from 1 to 2**31 - 1. "
            "Check its length, or take from a part of it."
        )
    result = script.returns(before + indices.shape + behind, b.dtype)
    if not result.size:
        return
    # All three get the result's axes, and one for the units of an element. Then the source has the
    # axis to pick from, and the indices have their words.
    source = reshaped(script, b, shape)
    size = gcd(widest_unit(source, result), b.dtype.itemsize)
    result, source = units(result, size), moved(units(source, size), at, -1)
    source = source[(slice(None),) * at + (None,) * indices.ndim]
    picks = aligned(script, indices)
    picks = words(picks) if picks.dtype.itemsize == 8 else picks[..., None]
    picks = picks[(..., *(None,) * (len(behind) + 1), slice(None))]
    views = [repeated(each, (*result.shape, each.shape[-1])) for each in (source, picks)]
    result, source, picks = merged([result, *views], result.ndim)
    count, form = result.ndim, (indices.dtype.kind, indices.dtype.itemsize)
    spreads: list[Spread] = [
        ((*s, 0), least) for s, least in (spread(result, count), spread(picks, count))
    ]
    spreads.append(spread(source, count + 1))
    for *box, window in boxes(
        script, source.shape, spreads, lambda part: groups_of(part[:-1], LONG_ROWS)
    ):
        views = [source[(*box, window)], picks[tuple(box)], result[tuple(box)]]
        args = *views, window.start, length, form
        kernel = _kernel(size, form)
        # Later windows add to what the first has written.
        script.steps.append(OpStep(kernel, args, views[2].shape, outputs=int(not window.start)))


@functools.cache
def _kernel(*types: object) -> PythonKernel:
    return PythonKernel._of(parsed(cast("Any", pick)), frozenset({"form"}), False, LONG_ROWS)


def pick(source: Any, indices: Any, target: Any, window: int, length: int, form: Const) -> None:
    at, (kind, size) = lang.index(), form
    index = np.int32(indices[(*at, 0)])
    high = np.int32(indices[(*at, 1)]) if size == 8 else index >> 31 if kind == "i" else 0
    fits = high == index >> 31 and (kind == "i" or index >= 0)
    require(fits, "an index of over 31 bits is out of range for an axis of length {1}.", 0, length)
    inside = -length <= index < length
    require(inside, "index {0} is out of range for an axis of length {1}.", index, length)
    position = (index + length if index < 0 else index) - window
    if 0 <= position < source.shape[-1]:
        target[at] = source[(*at, position)]

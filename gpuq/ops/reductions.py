"""numpy's rules for sums, means, extremes and running sums: their axes, types and empty cases."""

from __future__ import annotations

from math import nan, prod

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.data.buffer import Buffer
from gpuq.ops import folds, states
from gpuq.ops.axes import moved, words
from gpuq.ops.dtypes import INT64, UINT32, DType, check_number, computed, rank, real
from gpuq.ops.folds import Method
from gpuq.ops.maps import aligned, reshaped
from gpuq.ops.script import Script, Shape

_EXTREMES = {
    "min": (states.for_min, states.to_min),
    "max": (states.for_max, states.to_max),
    "argmin": (states.for_argmin, states.to_position),
    "argmax": (states.for_argmax, states.to_position),
}
_MOST_POSITIONS = (1 << 32) - 1  # a position is one word of a state


def total(script: Script, b: Buffer, axes: Shape | None, keepdims: bool) -> None:
    """`sum` or `mean`."""
    check_number(script.op, "b", b.dtype)
    means = script.op == "mean"
    method, dtype = _adding(script, b.dtype, means)
    source, shape, kept = _arranged(b, axes, keepdims)
    result = script.returns(shape, dtype, contiguous=not b.size)
    if not b.size:
        script.fill(result, nan if means else 0)
        return
    source = _terms(aligned(script, source), method)
    folds.reduce(script, method, source, _terms(result.reshape(kept), None if means else method))


def extreme(script: Script, b: Buffer, axes: Shape | None, keepdims: bool) -> None:
    """`min`, `max`, `argmin` or `argmax`."""
    op, positions = script.op, script.op.startswith("arg")
    check_number(op, "b", b.dtype)
    source, shape, kept = _arranged(b, axes, keepdims)
    count = prod(source.shape[len(kept) :])
    if not count:
        raise ArgumentError(
            f"{op}: 'b' has shape {b.shape}, and no elements have no {op[-3:]}imum. "
            "Check its .size first."
        )
    if positions and count > _MOST_POSITIONS:
        raise ArgumentError(
            f"{op}: 'b' has {count} elements to choose from, over the limit of 2**32 - 1. "
            "Reshape it to rows, and give an axis."
        )
    result = script.returns(shape, INT64 if positions else b.dtype)
    if not b.size:
        return
    if positions:
        source = reshaped(script, source, (*kept, count))
    start, finish = _EXTREMES[op]
    size = 1 + b.dtype.itemsize // 8 + positions
    method = Method(start, states.greater, finish, states.form_of(b.dtype), size, UINT32)
    folds.reduce(script, method, words(aligned(script, source)), words(result.reshape(kept)))


def cumsum(script: Script, b: Buffer, axis: int | None) -> None:
    check_number(script.op, "b", b.dtype)
    method, dtype = _adding(script, b.dtype, False)
    result = script.returns((b.size,) if axis is None else b.shape, dtype)
    if b.size:
        source = aligned(script, reshaped(script, b, result.shape))
        source, result = (_terms(moved(each, axis or 0, -1), method) for each in (source, result))
        folds.scan(script, method, source, result)


def _adding(script: Script, dtype: DType, means: bool) -> tuple[Method, DType]:
    """Gives the result's type too."""
    form, finish = states.form_of(dtype), states.to_mean if means else states.to_state
    if rank(dtype) == 2 or (means and dtype.itemsize == 8):
        script.require(dtype)
        script.require(real(dtype))
        return Method(states.from_float, states.add, finish, form, 1, computed(real(dtype))), real(
            dtype
        )
    whole = np.dtype(np.uint64) if dtype.kind == "u" else INT64
    method = Method(states.from_integer, states.add, finish, form, 2, UINT32)
    return method, real(dtype) if means else whole


def _terms(view: Buffer, method: Method | None) -> Buffer:
    """With an axis for words. Only a 64-bit integer that is summed as one has two."""
    in_pairs = method is not None and method.words == 2 and view.dtype.itemsize == 8
    return words(view) if in_pairs else view[..., None]


def _arranged(b: Buffer, axes: Shape | None, keepdims: bool) -> tuple[Buffer, Shape, Shape]:
    """The view with those axes last, the result's shape, and that of the axes which are kept."""
    axes = tuple(range(b.ndim)) if axes is None else axes
    others = [axis for axis in range(b.ndim) if axis not in axes]
    kept = tuple([b.shape[axis] for axis in others])
    padded = tuple([1 if axis in axes else length for axis, length in enumerate(b.shape)])
    return b.transpose([*others, *axes]), padded if keepdims else kept, kept

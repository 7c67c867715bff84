"""The kernels that everyone needs: conversion, reductions, matmul, and interleaving.

    c = gpuq.ops.matmul(a, b)
    print(await gpuq.download(gpuq.ops.sum(c)))

Each takes buffers of any shape, queues its jobs, and returns the buffer of its result at once. That
is `out` if one is given, which has the result's dtype and shape and may overlap an input. An op
runs on the active device, else that of `out`, else that of its first input. It can be recorded.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from gpuq.data.checks import misplaced, to_dtype
from gpuq.ops import convert, matrices
from gpuq.ops import lanes as _lanes
from gpuq.ops.call import OpCall
from gpuq.ops.reductions import reduce

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpuq.data.buffer import Buffer

__all__ = ["astype", "deinterleave", "interleave", "matmul", "max", "min", "sum", "tune_matmul"]


def __dir__() -> list[str]:
    return __all__


def astype(b: Buffer, dtype: DTypeLike, *, out: Buffer | None = None) -> Buffer:
    """A copy of `b` in another type: bool, any integer, float16, float32 or float64.

    Floats round to nearest even, and integers wrap. A float becomes an integer by truncation. If it
    is out of range it saturates, and NaN gives 0, where numpy leaves both undefined.
    """
    return OpCall("astype", out, b=b).run(convert.astype, to_dtype(dtype))


def sum(b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """The sum of all elements, as a 0-d buffer.

    As in numpy, unsigned integers give uint64, other integers and bool give int64, and floats keep
    their type. Floats are added in a tree of fixed order, float16 in float32.
    """
    return OpCall("sum", out, b=b).run(reduce)


def min(b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """The least element, as a 0-d buffer. It is NaN if any element is. `b` must not be empty."""
    return OpCall("min", out, b=b).run(reduce)


def max(b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """The greatest element, as a 0-d buffer. It is NaN if any element is. `b` must not be empty."""
    return OpCall("max", out, b=b).run(reduce)


def matmul(a: Buffer, b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """`a @ b`, by numpy's rules for vectors, stacks of matrices and mixed types.

    float16 is summed in float32, by cooperative matrices where the device has them.

    Raises:
        UnsupportedError: The result has a 64-bit type that the device cannot compute in.
    """
    call = OpCall("matmul", out, a=a, b=b)
    return call.run(matrices.matmul, matrices.tuned_choice(call))


async def tune_matmul(a: Buffer, b: Buffer) -> str:
    """Time the kernels and tiles that could do `matmul(a, b)`, and give the name of the fastest.

    From then on `matmul` uses it for this type and class of sizes, in any process, on this model of
    device and driver. Calling it again has nothing to run. Only the shapes and types of `a` and `b`
    matter: it runs on data of its own.
    """
    from gpuq.ops.tuning import tune

    return await tune(a, b)


def interleave(b: Buffer, lanes: int, *, out: Buffer | None = None) -> Buffer:
    """Regroup rows so that one vector holds the same element of 4 or 8 of them.

    `b` of shape (rows, ...) gives (ceil(rows / lanes), ..., lanes), in which `[g, ..., lane]` is
    row `g * lanes + lane`. Lanes past the last row are zeros.
    """
    call = OpCall("interleave", out, b=b)
    return call.run(_lanes.interleave, _integer("interleave: lanes", lanes))


def deinterleave(b: Buffer, rows: int | None = None, *, out: Buffer | None = None) -> Buffer:
    """Undo `interleave`: `b` of shape (groups, ..., lanes) gives (rows, ...).

    `rows` drops the zeros of the last group. By default it is that of `out`, else groups * lanes.
    """
    call = OpCall("deinterleave", out, b=b)
    if rows is not None:
        rows = _integer("deinterleave: rows", rows)
    elif out is not None and 0 < out.ndim == b.ndim - 1:
        rows = len(out)
    return call.run(_lanes.deinterleave, rows)


def _integer(label: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise misplaced(label, value, "an int") from None

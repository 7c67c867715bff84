"""The kernels that everyone needs: conversion, reductions, matmul, and interleaving.

    c = gpuq.ops.matmul(a, b)
    print(await gpuq.download(gpuq.ops.sum(c)))

Each takes buffers of any size, queues its jobs, and returns the buffer of its result at once. That
is `out` if one is given, which has the result's dtype and shape and may overlap an input. An op
runs on the active device, else that of `out`, else that of its first input. It can be recorded.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuq._arrays import to_dtype
from gpuq._ops import lanes as _lanes
from gpuq._ops.call import Call
from gpuq._ops.convert import convert
from gpuq._ops.matmul import Matmul
from gpuq._ops.reduce import reduce

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpuq._buffer import Buffer

__all__ = ["astype", "deinterleave", "interleave", "matmul", "max", "min", "sum", "tune_matmul"]


def astype(b: Buffer, dtype: DTypeLike, *, out: Buffer | None = None) -> Buffer:
    """A copy of `b` in another type: bool, any integer, float16, float32 or float64.

    Floats round to nearest even, and integers wrap. A float becomes an integer by truncation. If it
    is out of range it saturates, and NaN gives 0, where numpy leaves both undefined.
    """
    call, element = Call("astype", out, b=b), to_dtype(dtype)
    call.check_number("b", b.dtype)
    call.check_number("dtype", element)
    target = call.target(b.shape, element)
    convert(call, b, target)
    return call.finish(target)


def sum(b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """The sum of all elements, as a 0-d buffer.

    As in numpy, unsigned integers give uint64, other integers and bool give int64, and floats keep
    their type. Floats are added in a tree of fixed order, float16 in float32.
    """
    return reduce("sum", b, out)


def min(b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """The least element, as a 0-d buffer. It is NaN if any element is. `b` must not be empty."""
    return reduce("min", b, out)


def max(b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """The greatest element, as a 0-d buffer. It is NaN if any element is. `b` must not be empty."""
    return reduce("max", b, out)


def matmul(a: Buffer, b: Buffer, *, out: Buffer | None = None) -> Buffer:
    """`a @ b`, by numpy's rules for vectors, stacks of matrices and mixed types.

    float16 is summed in float32, by cooperative matrices where the device has them.

    Raises:
        UnsupportedError: The result has a 64-bit type that the device cannot compute in.
    """
    product = Matmul("matmul", a, b, out)
    target = product.call.target(product.shape, product.dtype)
    product.queue(target)
    return product.call.finish(target)


async def tune_matmul(a: Buffer, b: Buffer) -> str:
    """Time the kernels and tiles that could do `matmul(a, b)`, and give the name of the fastest.

    From then on `matmul` uses it for this type and class of sizes, in any process, on this model of
    device and driver. Calling it again has nothing to run. `a` and `b` are only read.
    """
    from gpuq._ops.tuning import tune

    return await tune(a, b)


def interleave(b: Buffer, lanes: int, *, out: Buffer | None = None) -> Buffer:
    """Regroup rows so that one vector holds the same element of 4 or 8 of them.

    `b` of shape (rows, ...) gives (ceil(rows / lanes), ..., lanes), in which `[g, ..., lane]` is
    row `g * lanes + lane`. Lanes past the last row are zeros.
    """
    return _lanes.interleave(b, lanes, out)


def deinterleave(b: Buffer, rows: int | None = None, *, out: Buffer | None = None) -> Buffer:
    """Undo `interleave`: `b` of shape (groups, ..., lanes) gives (rows, ...).

    `rows` drops the zeros of the last group. By default it is that of `out`, else groups * lanes.
    """
    return _lanes.deinterleave(b, rows, out)

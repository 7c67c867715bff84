"""numpy's rules for `a @ b`: vectors, stacks that broadcast, and types."""

from __future__ import annotations

import functools
import itertools
from math import prod
from typing import Any

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.data.buffer import Buffer
from gpuq.device.info import DeviceInfo
from gpuq.ops.axes import merged, repeated
from gpuq.ops.blocks import MatmulBlock
from gpuq.ops.call import OpCall
from gpuq.ops.convert import convert
from gpuq.ops.dtypes import DType, check_number, common, rank
from gpuq.ops.maps import aligned
from gpuq.ops.products import is_turned, multiply, turned
from gpuq.ops.script import Script, Shape
from gpuq.ops.tilings import BY_NAME, Tiling, from_table
from gpuq.tuning import store


class Product:
    """What two operands' shapes and types come to.

    Its `lengths` class it for tuning. They are those of contiguous operands: the stack's last axes
    along which b repeats only make a's matrices taller, and the axes before them are one stack, as
    far as each operand either has them all or repeats along them all.
    """

    def __init__(self, op: str, a: Shape, a_dtype: DType, b: Shape, b_dtype: DType) -> None:
        for name, shape, dtype in ("a", a, a_dtype), ("b", b, b_dtype):
            check_number(op, name, dtype)
            if not shape:
                raise ArgumentError(f"{op}: '{name}' is 0-d, but must be a vector or a matrix.")
        self.dtype = common(a_dtype, b_dtype)
        self.working = _working_type(self.dtype)
        self.idle = 0 in a + b

        rows, columns = a[-2:-1], b[1:][-1:]
        k, inner = a[-1], b[-2:][0]
        if k != inner:
            raise ArgumentError(
                f"{op}: 'a' of shape {a} has {k} columns, but 'b' of shape {b} has "
                f"{inner} rows. They must be equal."
            )
        stacks = a[:-2], b[:-2]
        left, right = ((1,) * (max(map(len, stacks)) - len(each)) + each for each in stacks)
        if any(x != y and 1 not in (x, y) for x, y in zip(left, right, strict=True)):
            raise ArgumentError(
                f"{op}: the stacks of 'a' and 'b', {stacks[0]} and {stacks[1]}, do not broadcast. "
                "From the last axis on, their lengths must be equal or 1."
            )
        stack = tuple(y if x == 1 else x for x, y in zip(left, right, strict=True))
        self.stack = stack
        self.shape: Shape = stack + rows + columns

        tall = next(i for i in range(len(right) + 1) if prod(right[i:]) == 1)
        m, n = prod(stack[tall:] + rows), prod(columns)
        stack, left, right = stack[:tall], left[:tall], right[:tall]
        axes = max(_looped_axes(left, stack), _looped_axes(right, stack))
        self.lengths = prod(stack[axes:]), m, n, k
        # What tuning results are stored under.
        ragged = " ragged" if n % 8 or k % 8 else ""
        self.key = f"gpuq.ops.matmul {self.working} {store.size_class(*self.lengths)}{ragged}"


product_of = functools.lru_cache(1024)(Product)


def multiplied(a: Buffer, b: Buffer, outs: tuple[Any, ...]) -> Any:
    call = OpCall("matmul", ("a", "b"), (a, b), outs)
    key = product_of(call.op, a._shape, a._dtype, b._shape, b._dtype).key
    tuned = store.lookup(call.state.handle, key)
    return call.run(matmul, (None if tuned is None else tuned.choice,))


def tiling_for(info: DeviceInfo, dtype: DType, lengths: Shape, choice: str | None) -> Tiling:
    """The one so named, if there is one that can run, and else the table's."""
    chosen = None if choice is None else BY_NAME.get(choice)
    if chosen is not None and chosen.fits(info, dtype):
        return chosen
    return from_table(info, dtype, *lengths)


def matmul(script: Script, a: Buffer, b: Buffer, choice: str | None) -> None:
    product = product_of(script.op, a.shape, a.dtype, b.shape, b.dtype)
    script.require(product.dtype)
    result = script.returns(product.shape, product.dtype, contiguous=product.idle)
    if product.idle:
        script.fill(result, 0)
        return
    a, b = (_operand(script, each, product.working) for each in (a, b))
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    a, b = (repeated(each, product.stack + each.shape[-2:]) for each in (a, b))
    c = _unsigned(result).reshape(*product.stack, a.shape[-2], b.shape[-1])
    a, b, c = _stacked(a, b, c)
    if (c.shape[-2] == 1 and is_turned(b)) or (c.shape[-1] == 1 and is_turned(a)):
        a, b, c, choice = turned(b), turned(a), turned(c), None  # so that it reads along rows
    lengths = prod(c.shape[-4:-2]), *c.shape[-2:], a.shape[-1]
    tiling = tiling_for(script.info, product.working, lengths, choice)
    for index in itertools.product(*map(range, c.shape[:-4])):
        multiply(script, tiling, MatmulBlock(a[index], b[index], c[index]))


def _stacked(a: Buffer, b: Buffer, c: Buffer) -> list[Buffer]:
    """With as few axes in the stack as can be, but two at least. The longest come last."""
    c, a, b = merged([c, a, b], c.ndim - 2)
    *outer, inner, m, _ = c.shape
    if not b.strides[-3]:
        tall_a, tall_c = (x._reshaped((*outer, 1, inner * m, x.shape[-1])) for x in (a, c))
        if tall_a is not None and tall_c is not None:
            a, b, c = tall_a, b[..., :1, :, :], tall_c
    order = sorted(range(c.ndim - 2), key=lambda axis: c.shape[axis]) if outer[1:] else []
    views = [each.transpose(*order, -2, -1) if order else each for each in (a, b, c)]
    return views if outer else [each[None] for each in views]


def _operand(script: Script, given: Buffer, working: DType) -> Buffer:
    if _unsigned(given).dtype == working:
        return aligned(script, _unsigned(given))
    converted = script.empty(given.shape, working)
    convert(script, given, converted)
    return converted


def _unsigned(view: Buffer) -> Buffer:
    return view.view(f"u{view.dtype.itemsize}") if view.dtype.kind == "i" else view


def _looped_axes(own: Shape, stack: Shape) -> int:
    """How many axes come before those that an operand either has, or repeats along."""
    return next(i for i in range(len(own) + 1) if own[i:] == stack[i:] or prod(own[i:]) == 1)


def _working_type(dtype: DType) -> DType:
    """Integers wrap alike whatever their sign and width. A float count of trues never wraps."""
    if rank(dtype) == 2:
        return dtype
    if dtype.kind == "b":
        return np.dtype(np.float32)
    return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)

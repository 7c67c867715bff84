"""numpy's rules for `a @ b`: vectors, stacks that broadcast, and types."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.ops.blocks import MatmulBlock
from gpuq.ops.convert import convert
from gpuq.ops.products import dense, multiply
from gpuq.ops.script import DType, Form, Script, Shape, Slice, check_number
from gpuq.ops.tilings import BY_NAME, Tiling, from_table
from gpuq.tuning import store

if TYPE_CHECKING:
    from gpuq.device.info import DeviceInfo
    from gpuq.ops.call import OpCall


class Product:
    """What two operands' shapes and types come to.

    The stack's last axes along which b repeats only make a's matrices taller. The axes before them
    go into one dispatch, as far as each operand either has them all or repeats along them all. Any
    axes before those are looped over.
    """

    def __init__(self, op: str, a: Form, b: Form) -> None:
        for name, operand in ("a", a), ("b", b):
            check_number(op, name, operand.dtype)
            if not operand.shape:
                raise ArgumentError(f"{op}: '{name}' is 0-d, but must be a vector or a matrix.")
        self.dtype: DType = np.result_type(a.dtype, b.dtype)
        self.working = _working_type(self.dtype)
        self.idle = 0 in a.shape + b.shape

        rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
        k, inner = a.shape[-1], b.shape[-2:][0]
        if k != inner:
            raise ArgumentError(
                f"{op}: 'a' of shape {a.shape} has {k} columns, but 'b' of shape {b.shape} has "
                f"{inner} rows. They must be equal."
            )
        stacks = a.shape[:-2], b.shape[:-2]
        left, right = ((1,) * (max(map(len, stacks)) - len(each)) + each for each in stacks)
        if any(x != y and 1 not in (x, y) for x, y in zip(left, right, strict=True)):
            raise ArgumentError(
                f"{op}: the stacks of 'a' and 'b', {stacks[0]} and {stacks[1]}, do not broadcast. "
                "From the last axis on, their lengths must be equal or 1."
            )
        stack = tuple(y if x == 1 else x for x, y in zip(left, right, strict=True))
        self.shape: Shape = stack + rows + columns

        tall = next(i for i in range(len(right) + 1) if prod(right[i:]) == 1)
        m, n = prod(stack[tall:] + rows), prod(columns)
        stack, left, right = stack[:tall], left[:tall], right[:tall]
        axes = max(_looped_axes(left, stack), _looped_axes(right, stack))
        self._loops = stack[:axes], left[:axes], right[:axes]
        self._layers = prod(left[axes:]), prod(right[axes:])
        self.lengths = prod(stack[axes:]), m, n, k
        # What tuning results are stored under.
        ragged = " ragged" if n % 8 or k % 8 else ""
        self.key = f"gpuq.ops.matmul {self.working} {store.size_class(*self.lengths)}{ragged}"

    def tiling(self, info: DeviceInfo, choice: str | None) -> Tiling:
        """The one so named, if there is one that can run, and else the table's."""
        chosen = None if choice is None else BY_NAME.get(choice)
        if chosen is not None and chosen.fits(info, self.working):
            return chosen
        return from_table(info, self.working, *self.lengths)

    def blocks(self) -> Iterator[MatmulBlock]:
        """In the order of their results."""
        whole = dense(self.working, *self.lengths)
        stack, *shapes = self._loops
        for index in itertools.product(*map(range, stack)):
            layouts = []
            for layout, shape, layers in zip(whole.layouts[:2], shapes, self._layers, strict=True):
                position = 0
                for at, length in zip(index, shape, strict=True):
                    position = position * length + at % length
                start, layer = position * layers * layout.layer, layout.layer * (layers > 1)
                layouts.append(layout._replace(start=start, layer=layer))
            yield MatmulBlock(whole.lengths, (*layouts, whole.layouts[2]))


@functools.lru_cache(1024)
def product_of(op: str, a: tuple[Shape, DType], b: tuple[Shape, DType]) -> Product:
    return Product(op, Form(*a), Form(*b))


def tuned_choice(call: OpCall) -> str | None:
    result = store.lookup(call.device, product_of(call.op, *call.forms).key)
    return None if result is None else result.choice


def matmul(script: Script, a: Form, b: Form, choice: str | None) -> None:
    product = product_of(script.op, a, b)
    if product.working.itemsize == 8:
        script.require(product.dtype)
    operands = script.takes(a), script.takes(b)
    result = script.returns(product.shape, product.dtype)
    if product.idle:
        script.fill(result, 0)
        return
    left, right = (_operand(script, each, product.working) for each in operands)
    tiling, size = product.tiling(script.info, choice), prod(product.lengths[:3])
    for index, block in enumerate(product.blocks()):
        target = _unsigned(result).part(index * size, (index + 1) * size)
        multiply(script, tiling, block, left, right, target)


def _operand(script: Script, given: Slice, working: DType) -> Slice:
    if _unsigned(given).dtype == working:
        return _unsigned(given)
    converted = script.empty(given.size, working)
    convert(script, given, converted)
    return converted


def _unsigned(part: Slice) -> Slice:
    return (
        part._replace(dtype=np.dtype(f"u{part.dtype.itemsize}")) if part.dtype.kind == "i" else part
    )


def _looped_axes(own: Shape, stack: Shape) -> int:
    """How many axes come before those that an operand either has, or repeats along."""
    return next(i for i in range(len(own) + 1) if own[i:] == stack[i:] or prod(own[i:]) == 1)


def _working_type(dtype: DType) -> DType:
    """Integers wrap alike whatever their sign and width. A float count of trues never wraps."""
    if dtype.kind == "f":
        return dtype
    if dtype.kind == "b":
        return np.dtype(np.float32)
    return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)

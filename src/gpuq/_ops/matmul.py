"""numpy's rules for `a @ b`: vectors, stacks that broadcast, and types."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._ops.blocks import Block
from gpuq._ops.call import Call, DType, Shape, part
from gpuq._ops.convert import converted
from gpuq._ops.products import dense, multiply
from gpuq._ops.tilings import BY_NAME, Tiling, from_table
from gpuq._transfers import fill
from gpuq._tuning import store

if TYPE_CHECKING:
    from gpuq._buffer import Buffer


class Matmul:
    """One checked call.

    The stack's last axes go into one dispatch, as far as each operand either has them all or
    repeats along them all. Any axes before those are looped over.
    """

    def __init__(self, op: str, a: Buffer, b: Buffer, out: Buffer | None) -> None:
        self.call = call = Call(op, out, a=a, b=b)
        for name, operand in call.inputs.items():
            call.check_number(name, operand.dtype)
            if not operand.ndim:
                raise ArgumentError(f"{op}: '{name}' is 0-d, but must be a vector or a matrix.")
        self.a, self.b = a, b
        self.dtype: DType = np.result_type(a.dtype, b.dtype)
        self.working = _working_type(self.dtype)
        if self.working.itemsize == 8:
            call.require(self.dtype)

        rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
        k, inner = a.shape[-1], b.shape[-min(b.ndim, 2)]
        if k != inner:
            raise ArgumentError(
                f"{op}: 'a' of shape {a.shape} has {k} columns, but 'b' of shape {b.shape} has "
                f"{inner} rows. They must be equal."
            )
        axes = max(a.ndim, b.ndim, 2) - 2
        left, right = ((1,) * (axes - len(s)) + s for s in (a.shape[:-2], b.shape[:-2]))
        if any(x != y and 1 not in (x, y) for x, y in zip(left, right, strict=True)):
            raise ArgumentError(
                f"{op}: the stacks of 'a' and 'b', {a.shape[:-2]} and {b.shape[:-2]}, do not "
                "broadcast. From the last axis on, their lengths must be equal or 1."
            )
        stack = tuple(y if x == 1 else x for x, y in zip(left, right, strict=True))
        self.shape: Shape = stack + rows + columns

        axes = max(_looped_axes(left, stack), _looped_axes(right, stack))
        self.loops = stack[:axes], left[:axes], right[:axes]
        batch, m, n = prod(stack[axes:]), prod(rows), prod(columns)
        self.counts = prod(left[axes:]), prod(right[axes:])
        if self.counts[1] == 1:  # the stack is one tall matrix
            batch, m, self.counts = 1, batch * m, (1, 1)
        self.lengths = batch, m, n, k

    @property
    def idle(self) -> bool:
        """Whether there is nothing to multiply."""
        return not self.a.size or not self.b.size

    @property
    def key(self) -> str:
        """What tuning results for such calls are stored under."""
        _, _, n, k = self.lengths
        ragged = " ragged" if n % 8 or k % 8 else ""
        return f"gpuq.ops.matmul {self.working} {store.size_class(*self.lengths)}{ragged}"

    def usual_tiling(self) -> Tiling:
        return from_table(self.call.info, self.working, *self.lengths)

    def tiling(self) -> Tiling:
        result = store.lookup(self.call.device, self.key)
        tuned = BY_NAME.get(result.choice) if result else None
        return tuned if tuned and tuned.fits(self.call.info, self.working) else self.usual_tiling()

    def queue(self, target: Buffer, tiling: Tiling | None = None) -> None:
        if self.idle:
            fill(target, 0)
            return
        call, tiling = self.call, tiling or self.tiling()
        a, b = (self._operand(each) for each in (self.a, self.b))
        if self.dtype.kind == "i":
            target = target.view(f"u{self.dtype.itemsize}")
        size = prod(self.lengths[:3])
        for index, block in enumerate(self._blocks()):
            multiply(call, tiling, block, a, b, part(target, index * size, (index + 1) * size))

    def _operand(self, buffer: Buffer) -> Buffer:
        if self.dtype.kind == "i" and buffer.dtype.itemsize == self.working.itemsize:
            return buffer.view(self.working)
        return converted(self.call, buffer, self.working)

    def _blocks(self) -> Iterator[Block]:
        whole = dense(self.working, *self.lengths)
        stack, *shapes = self.loops
        for index in product(*map(range, stack)):
            layouts = []
            for layout, shape, count in zip(whole.layouts, shapes, self.counts, strict=False):
                position = 0
                for at, length in zip(index, shape, strict=True):
                    position = position * length + at % length
                start, layer = position * count * layout.layer, layout.layer * (count > 1)
                layouts.append(layout._replace(start=start, layer=layer))
            yield Block(whole.lengths, (*layouts, whole.layouts[2]))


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

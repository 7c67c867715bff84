"""Sum, minimum and maximum. Each pass leaves one partial result for a workgroup's block."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._ops.call import KINDS, Call, DType, ceil_div, kernel, raw
from gpuq._ops.convert import convert
from gpuq._transfers import fill

if TYPE_CHECKING:
    from gpuq._buffer import Buffer

# As reduce.comp has them.
_OPERATIONS = {"sum": 0, "min": 1, "max": 2}
# Vectors of 16 bytes for each thread. With 256 threads, two passes take 1 GiB of float32.
_LOADS = 16
_BURST = 4


def reduce(op: str, source: Buffer, out: Buffer | None) -> Buffer:
    call = Call(op, out, b=source)
    dtype = source.dtype
    call.check_number("b", dtype)
    if op == "sum" and dtype == np.float64:
        call.require(dtype)
    if op != "sum" and not source.size:
        raise ArgumentError(
            f"{op}: 'b' has shape {source.shape}, and no elements have no {op}imum. "
            "Check its .size first."
        )
    partial = _partial_type(op, dtype)
    target = call.target((), partial if op == "sum" and dtype.kind != "f" else dtype)
    if not source.size:
        fill(target, 0)
        return call.finish(target)
    while True:
        per_group = call.threads * _LOADS * 16 // source.dtype.itemsize
        groups = ceil_div(source.size, per_group)
        last = groups == 1 and target.dtype == partial
        partials = target if last else call.empty(groups, partial)
        _pass(call, source, partials, per_group)
        if groups == 1:
            break
        source = partials
    if not last:
        convert(call, partials, target)
    return call.finish(target)


def _partial_type(op: str, dtype: DType) -> DType:
    if op == "sum" and dtype.kind != "f":
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    return np.dtype(f"{dtype.kind.replace('b', 'u')}{max(dtype.itemsize, 4)}")


def _pass(call: Call, source: Buffer, partials: Buffer, per_group: int) -> None:
    dtype = source.dtype
    reducer = kernel(
        "reduce_float64" if call.op == "sum" and dtype == np.float64 else "reduce",
        call.threads,
        OPERATION=_OPERATIONS[call.op],
        KIND=KINDS[dtype.kind],
        SIZE=dtype.itemsize,
        LOADS=_LOADS,
        BURST=1 if call.info.kind == "software" else min(_BURST, _LOADS),
    )
    for start, stop in call.pieces(source.size, dtype.itemsize, per_group):
        first, end = start // per_group, ceil_div(stop, per_group)
        views = raw(source, start, stop), raw(partials, first, end)
        call.run(reducer, *views, stop - start, groups=(end - first,))

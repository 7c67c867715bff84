"""Sum, minimum and maximum. Each pass leaves one partial result for a workgroup's block."""

from __future__ import annotations

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.ops.convert import convert
from gpuq.ops.script import KINDS, DType, Form, Script, Slice, ceil_div, check_number, kernel

# As reduce.comp has them.
_OPERATIONS = {"sum": 0, "min": 1, "max": 2}
# Vectors of 16 bytes for each thread. With 256 threads, two passes take 1 GiB of float32.
_LOADS = 16


def reduce(script: Script, b: Form) -> None:
    op, source = script.op, script.takes(b)
    check_number(op, "b", b.dtype)
    if op == "sum" and b.dtype == np.float64:
        script.require(b.dtype)
    if op != "sum" and not source.size:
        raise ArgumentError(
            f"{op}: 'b' has shape {b.shape}, and no elements have no {op}imum. "
            "Check its .size first."
        )
    partial = _partial_type(op, b.dtype)
    result = script.returns((), partial if op == "sum" and b.dtype.kind != "f" else b.dtype)
    if not source.size:
        script.fill(result, 0)
        return
    while True:
        per_group = script.threads * _LOADS * 16 // source.dtype.itemsize
        groups = ceil_div(source.size, per_group)
        last = groups == 1 and result.dtype == partial
        partials = result if last else script.empty(groups, partial)
        _pass(script, source, partials, per_group)
        if groups == 1:
            break
        source = partials
    if not last:
        convert(script, partials, result)


def _partial_type(op: str, dtype: DType) -> DType:
    if op == "sum" and dtype.kind != "f":
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    return np.dtype(f"{dtype.kind.replace('b', 'u')}{max(dtype.itemsize, 4)}")


def _pass(script: Script, source: Slice, partials: Slice, per_group: int) -> None:
    dtype = source.dtype
    reducer = kernel(
        "reduce_float64" if script.op == "sum" and dtype == np.float64 else "reduce",
        script.threads,
        OPERATION=_OPERATIONS[script.op],
        KIND=KINDS[dtype.kind],
        SIZE=dtype.itemsize,
        LOADS=_LOADS,
    )
    for start, stop in script.pieces(source.size, dtype.itemsize, per_group):
        first, end = start // per_group, ceil_div(stop, per_group)
        slices = source.part(start, stop), partials.part(first, end)
        script.dispatch(reducer, slices, (stop - start,), end - first)

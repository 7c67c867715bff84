"""Conversion between dtypes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuq._ops.call import KINDS, Call, DType, ceil_div, kernel, raw
from gpuq._transfers import copy

if TYPE_CHECKING:
    from gpuq._buffer import Buffer


def convert(call: Call, source: Buffer, target: Buffer) -> None:
    old, new = source.dtype, target.dtype
    if old == new:
        copy(source, out=target)
        return
    wider = max(old.itemsize, new.itemsize)
    # One 16-byte vector of the wider type, or two if the narrower would not fill a word.
    run = max(16 // wider, 4 // min(old.itemsize, new.itemsize))
    converter = kernel(
        "convert",
        call.threads,
        FROM_KIND=KINDS[old.kind],
        FROM_SIZE=old.itemsize,
        TO_KIND=KINDS[new.kind],
        TO_SIZE=new.itemsize,
        RUN=run,
    )
    per_group = call.threads * run
    for start, stop in call.pieces(source.size, wider, per_group):
        views, count = (raw(source, start, stop), raw(target, start, stop)), stop - start
        call.run(converter, *views, count, groups=(ceil_div(count, per_group),))


def converted(call: Call, source: Buffer, dtype: DType) -> Buffer:
    """`source` itself, if it has that type."""
    if source.dtype == dtype:
        return source
    target = call.empty(source.shape, dtype)
    convert(call, source, target)
    return target

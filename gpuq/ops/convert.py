"""Conversion between dtypes."""

from __future__ import annotations

from gpuq.ops.script import KINDS, DType, Form, Script, Slice, ceil_div, check_number, kernel


def astype(script: Script, b: Form, dtype: DType) -> None:
    # No kernel reads float8_e5m2, but programs may rely on the copy that takes it to itself.
    if b.dtype != dtype or dtype.name != "float8_e5m2":
        check_number(script.op, "b", b.dtype)
        check_number(script.op, "dtype", dtype)
    convert(script, script.takes(b), script.returns(b.shape, dtype))


def convert(script: Script, source: Slice, target: Slice) -> None:
    old, new = source.dtype, target.dtype
    if old == new:
        script.copy(source, target)
        return
    wider = max(old.itemsize, new.itemsize)
    # One 16-byte vector of the wider type, or two if the narrower would not fill a word.
    per_thread = max(16 // wider, 4 // min(old.itemsize, new.itemsize))
    converter = kernel(
        "convert",
        script.threads,
        FROM_KIND=KINDS[old.kind],
        FROM_SIZE=old.itemsize,
        TO_KIND=KINDS[new.kind],
        TO_SIZE=new.itemsize,
        RUN=per_thread,
    )
    per_group = script.threads * per_thread
    for start, stop in script.pieces(source.size, wider, per_group):
        slices, count = (source.part(start, stop), target.part(start, stop)), stop - start
        script.dispatch(converter, slices, (count,), ceil_div(count, per_group))

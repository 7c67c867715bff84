"""Conversion between dtypes. It works on the bits, so that no device needs a feature for it."""

from __future__ import annotations

from collections.abc import Iterator

from gpuq.compiler.source import pin
from gpuq.data.buffer import Buffer
from gpuq.kernel.scalars import is_bfloat16, number_kind
from gpuq.ops.dtypes import DType, check_number
from gpuq.ops.kernels import shader
from gpuq.ops.maps import contiguous, copy, mapper, unchanged
from gpuq.ops.script import ALIGNMENT, Script, ceil_div, round_down

pin(__name__)

# As numbers.glsl has them.
KINDS = {"b": 0, "u": 1, "i": 2, "f": 3}


def astype(script: Script, b: Buffer, dtype: DType) -> None:
    # No kernel reads float8_e5m2, but programs may rely on the copy that takes it to itself.
    if b.dtype != dtype or dtype.name != "float8_e5m2":
        check_number(script.op, "b", b.dtype)
        check_number(script.op, "dtype", dtype)
    convert(script, b, script.returns(b.shape, dtype))


def convert(script: Script, source: Buffer, target: Buffer) -> None:
    """The source broadcasts. The target's elements are aligned."""
    old, new = source.dtype, target.dtype
    plain = source.shape == target.shape and source._strides is target._strides is None
    if old == new:
        copy(script, source, target)
    elif plain:
        _by_vectors(script, source.reshape(-1), target.reshape(-1))
    elif max(old.itemsize, new.itemsize) < 8:
        _by_elements(script, source, target)
    else:  # a Python kernel would need the device to have the 64-bit type
        whole = source.shape == target.shape and target._strides is None
        between = target if whole else script.empty(source.shape, new)
        convert(script, contiguous(script, source), between)
        if not whole:
            copy(script, between, target)


def _by_elements(script: Script, source: Buffer, target: Buffer) -> None:
    """A device that compares a subnormal float with zero may find them equal."""
    size = source.dtype.itemsize
    if target.dtype.kind == "b" and number_kind(source.dtype) == "f":
        given = {"bits": source.view(f"u{size}"), "magnitude": (1 << 8 * size - 1) - 1}
        mapper(nonzero, "magnitude").write(script, {}, given, [target])
    else:
        mapper(unchanged).write(script, {}, {"x": source}, [target])


def nonzero(bits: int, magnitude: int) -> bool:
    return bits & magnitude != 0


def _by_vectors(script: Script, source: Buffer, target: Buffer) -> None:
    old, new = source.dtype, target.dtype
    wider = max(old.itemsize, new.itemsize)
    # One 16-byte vector of the wider type, or two if the narrower would not fill a word.
    per_thread = max(16 // wider, 4 // min(old.itemsize, new.itemsize))
    converter = shader(
        "convert",
        script.threads,
        FROM_KIND=KINDS[number_kind(old)],
        FROM_SIZE=old.itemsize,
        TO_KIND=KINDS[number_kind(new)],
        TO_SIZE=new.itemsize,
        RUN=per_thread,
        FROM_BRAIN=is_bfloat16(old),
        TO_BRAIN=is_bfloat16(new),
    )
    per_group = script.threads * per_thread
    for start, stop in _pieces(script, source.size, wider, per_group):
        views, count = (source[start:stop], target[start:stop]), stop - start
        if wider < 8 and (views[1]._span.lo % script.alignment or views[1]._span.hi % 4):
            # The shader would be bound to a copy, and that reads the target, which may be spoiled.
            _by_elements(script, *views)
        else:
            script.shader(converter, views, (count,), (ceil_div(count, per_group),), outputs=1)


def _pieces(script: Script, count: int, itemsize: int, per_group: int) -> Iterator[tuple[int, int]]:
    """Cut `count` elements into ranges for one dispatch each. They start at whole workgroups.

    A view that ends inside a word is bound through a copy, so such an end is kept short.
    """
    groups = min(script.most_bytes // itemsize // per_group, script.info.limits.max_groups[0])
    step = round_down(max(groups, 1), ALIGNMENT) * per_group
    tail = count % (ALIGNMENT * per_group) if count % 4 else 0
    for start in range(0, count - tail, step):
        yield start, min(start + step, count - tail)
    for start in range(count - tail, count, step):
        yield start, min(start + step, count)

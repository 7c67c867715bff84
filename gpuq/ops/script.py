"""The jobs of an op, worked out from shapes and types alone so that later calls can reuse them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuq._errors import ArgumentError, OutOfMemoryError, UnsupportedError
from gpuq._warn import size_text
from gpuq.device.info import DeviceInfo
from gpuq.kernel.scalars import standard_kind
from gpuq.launch.kernel import Kernel
from gpuq.ops import shipped

DType = np.dtype[Any]
Shape = tuple[int, ...]

# Every device binds a view in place at a multiple of this many bytes.
ALIGNMENT = 256
# The most bytes of one binding. Indices then fit an int, and a slow GPU reads them well within the
# 2 s after which it may be reset.
_MOST_BYTES = 1 << 30
_BYTE = np.dtype(np.uint8)
# As numbers.glsl has them.
KINDS = {"b": 0, "u": 1, "i": 2, "f": 3}


class Form(NamedTuple):
    """All that a script may know of a buffer."""

    shape: Shape
    dtype: DType


class Slice(NamedTuple):
    """`size` adjacent elements of one of a script's buffers, from byte `offset`."""

    slot: int
    offset: int
    size: int
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def part(self, start: int, stop: int) -> Slice:
        assert 0 <= start <= stop <= self.size
        return Slice(self.slot, self.offset + start * self.dtype.itemsize, stop - start, self.dtype)


class OpStep(NamedTuple):
    action: Kernel | Literal["copy", "fill"]
    slices: tuple[Slice, ...]
    values: tuple[int, ...] = ()
    threads: int | Shape = 0


class Script:
    """Its buffers are the op's inputs, then its result, and then temporaries: add them so."""

    def __init__(self, op: str, info: DeviceInfo, largest: int) -> None:
        self.op = op
        self.info = info
        self.largest = largest  # buffer, in bytes
        self.most_bytes = most_bytes(info)
        # The least that Vulkan allows in a workgroup is 128.
        most_threads = min(info.limits.max_local_size[0], info.limits.max_local_threads)
        self.threads = 256 if most_threads >= 256 else 128
        self.buffers: list[Form] = []
        self.result = -1  # its slot
        self.steps: list[OpStep] = []

    def takes(self, form: Form) -> Slice:
        """The next input."""
        self.buffers.append(form)
        return Slice(len(self.buffers) - 1, 0, prod(form.shape), form.dtype)

    def empty(self, size: int, dtype: DType) -> Slice:
        """It is made as bytes, so that a dispatch on all of it needs no view."""
        self._check_fits(f"its {size} temporary elements", size, dtype)
        whole = self.takes(Form((size * dtype.itemsize,), _BYTE))
        return whole._replace(size=size, dtype=dtype)

    def returns(self, shape: Shape, dtype: DType) -> Slice:
        """The result, which overlaps no input."""
        self._check_fits(f"its result, of shape {shape},", prod(shape), dtype)
        self.result = len(self.buffers)
        return self.takes(Form(shape, dtype))

    def _check_fits(self, what: str, size: int, dtype: DType) -> None:
        """Before the steps that fill it are written: small operands can have a vast product."""
        if size * dtype.itemsize > self.largest:
            raise OutOfMemoryError(
                f"{self.op}: {what} would take {size_text(size * dtype.itemsize)} as {dtype}, but "
                f"a buffer on {self.info.name} may have at most {size_text(self.largest)}. Work "
                "on one slice at a time, or raise memory_limit if it is set."
            )

    def dispatch(
        self, kernel: Kernel, slices: tuple[Slice, ...], values: tuple[int, ...], *groups: int
    ) -> None:
        """The slices are bound as raw bytes, which `gpuq.dispatch` pads to a whole word."""
        width = groups[0] * kernel.local_size[0]
        raw = tuple(part._replace(size=part.nbytes, dtype=_BYTE) for part in slices)
        self.steps.append(
            OpStep(kernel, raw, values, (width, *groups[1:]) if groups[1:] else width)
        )

    def copy(self, source: Slice, target: Slice) -> None:
        self.steps.append(OpStep("copy", (source, target)))

    def fill(self, target: Slice, value: int) -> None:
        self.steps.append(OpStep("fill", (target,), (value,)))

    def pieces(self, count: int, itemsize: int, per_group: int) -> Iterator[tuple[int, int]]:
        """Cut `count` elements into ranges for one dispatch each. They start at whole workgroups.

        A view that ends inside a word is bound through a copy, so such an end is kept short.
        """
        groups = min(self.most_bytes // itemsize // per_group, self.info.limits.max_groups[0])
        step = round_down(max(groups, 1), ALIGNMENT) * per_group
        tail = count % (ALIGNMENT * per_group) if count % 4 else 0
        for start in range(0, count - tail, step):
            yield start, min(start + step, count - tail)
        for start in range(count - tail, count, step):
            yield start, min(start + step, count)

    def require(self, dtype: DType) -> None:
        """That the device can do arithmetic in this 64-bit type."""
        feature = "shaderFloat64" if dtype.kind == "f" else "shaderInt64"
        if feature not in self.info.features:
            raise UnsupportedError(
                f"{self.op}: {dtype} needs {feature}, which {self.info.name} lacks. Convert the "
                f'data with gpuq.ops.astype(b, "{dtype.name[:-2]}32"), or choose another device.'
            )


def check_number(op: str, name: str, dtype: DType) -> None:
    """Past this check, a type's kind and size say all about it."""
    if not standard_kind(dtype):
        raise ArgumentError(
            f"{op}: '{name}' is {dtype}, but must be bool, an integer, float16, float32 or "
            "float64. Convert the array with .astype() before the upload, or use .view() to work "
            "on the parts of a complex or structured type."
        )


def most_bytes(info: DeviceInfo) -> int:
    return min(info.limits.max_storage_range, _MOST_BYTES) // ALIGNMENT * ALIGNMENT


@functools.cache
def kernel(name: str, threads: int, subgroup_size: int | None = None, **constants: int) -> Kernel:
    return _shipped(name).specialize(constants, local_size=threads, subgroup_size=subgroup_size)


_shipped = functools.cache(shipped.load)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_down(count: int, step: int) -> int:
    """To a multiple of `step`, unless that would leave nothing."""
    return count // step * step or count

"""One call of an op: its device, its checked arguments, and the limits that its jobs keep to."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuq import _shaders
from gpuq._arrays import misplaced
from gpuq._buffer import Buffer
from gpuq._context import current
from gpuq._dispatch import check_home, dispatch, trial
from gpuq._errors import ArgumentError, ClosedError, UnsupportedError
from gpuq._scheduler.operands import Span
from gpuq._transfers import copy, empty

if TYPE_CHECKING:
    from gpuq._device import DeviceInfo
    from gpuq._handles import Device, Job
    from gpuq._kernel import Kernel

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


class Call:
    """Checks the buffers before anything is queued, and picks the device as `dispatch` would."""

    def __init__(self, op: str, out: Buffer | None, **inputs: Buffer) -> None:
        given = inputs if out is None else {"out": out, **inputs}
        for name, buffer in given.items():
            if not isinstance(buffer, Buffer):
                raise misplaced(f"{op}: '{name}'", buffer, "a Buffer, as gpuq.asarray makes")
        state = current().place(None, next(iter(given.values()))._span.resource.home)
        state.engine.check_open()
        for name, buffer in given.items():
            check_home(f"{op}: '{name}'", buffer._span.resource.home, state)
            if buffer._span.resource.freed:
                raise ClosedError(
                    f"{op}: '{name}' has been freed. Free a buffer after its last use."
                )
        self.op = op
        self.out = out
        self.inputs = inputs
        self.device: Device = state.handle
        self.info: DeviceInfo = state.info
        self.most_bytes = most_bytes(self.info)
        # The least that Vulkan allows in a workgroup is 128.
        limits = self.info.limits
        self.threads = (
            256 if min(limits.max_local_size[0], limits.max_local_threads) >= 256 else 128
        )
        self.trials: list[Job[None]] | None = None  # while tuning, the dispatches, each timed

    def check_number(self, name: str, dtype: DType) -> None:
        if dtype.kind not in KINDS or dtype.itemsize > 8:
            raise ArgumentError(
                f"{self.op}: '{name}' is {dtype}, but must be bool, an integer, float16, float32 "
                "or float64. To work on the parts of a complex or structured type, use .view()."
            )

    def require(self, dtype: DType) -> None:
        """That the device can do arithmetic in this 64-bit type."""
        feature = "shaderFloat64" if dtype.kind == "f" else "shaderInt64"
        if feature not in self.info.features:
            raise UnsupportedError(
                f"{self.op}: {dtype} needs {feature}, which {self.info.name} lacks. Convert the "
                f'data with gpuq.ops.astype(b, "{dtype.name[:-2]}32"), or choose another device.'
            )

    def target(self, shape: Shape, dtype: DType) -> Buffer:
        """Where to put the result, apart from every input. Pass it to `finish` afterwards."""
        out = self.out
        if out is None:
            return self.empty(shape, dtype)
        if out.dtype != dtype or _squeezed(out.shape) != _squeezed(shape):
            raise ArgumentError(
                f"{self.op}: 'out' is {out.dtype} of shape {out.shape}, but the result is {dtype} "
                f"of shape {shape}. Pass such a buffer, or leave out= out."
            )
        if any(out._span.overlaps(each._span) for each in self.inputs.values()):
            return self.empty(shape, dtype)
        return out

    def finish(self, target: Buffer) -> Buffer:
        if self.out is None or self.out is target:
            return target
        copy(target, out=self.out)
        return self.out

    def empty(self, shape: int | Shape, dtype: DType) -> Buffer:
        return empty(shape, dtype, device=self.device)

    def run(self, kernel: Kernel, *args: Buffer | int, groups: Shape) -> None:
        if self.trials is None:
            dispatch(kernel, *args, groups=groups, device=self.device, name=self.op)
        else:
            threads = (groups[0] * kernel.local_size[0], *groups[1:])
            self.trials.append(trial(kernel, args, {}, threads, self.device))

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


def most_bytes(info: DeviceInfo) -> int:
    return min(info.limits.max_storage_range, _MOST_BYTES) // ALIGNMENT * ALIGNMENT


@functools.cache
def kernel(name: str, threads: int, subgroup_size: int | None = None, **constants: int) -> Kernel:
    return _shipped(name).specialize(constants, local_size=threads, subgroup_size=subgroup_size)


_shipped = functools.cache(_shaders.load)


def part(buffer: Buffer, start: int, stop: int) -> Buffer:
    """The elements [start, stop), whatever the shape, as a flat view."""
    return _view(buffer, start, stop, stop - start, buffer.dtype)


def raw(buffer: Buffer, start: int, stop: int) -> Buffer:
    """The same as bytes, which any binding takes. `dispatch` pads them to a whole word."""
    return _view(buffer, start, stop, (stop - start) * buffer.dtype.itemsize, _BYTE)


def _view(buffer: Buffer, start: int, stop: int, length: int, dtype: DType) -> Buffer:
    span, size = buffer._span, buffer.dtype.itemsize
    inner = Span(span.resource, span.lo + start * size, span.lo + stop * size)
    assert span.lo <= inner.lo <= inner.hi <= span.hi
    return buffer._alias(inner, (length,), dtype)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_down(count: int, step: int) -> int:
    """To a multiple of `step`, unless that would leave nothing."""
    return count // step * step or count


def _squeezed(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]

"""The jobs of an op, worked out from layouts and types alone so that later calls can reuse them.

An op is written as array code, on stand-ins for its buffers. Those have no memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuq._errors import ArgumentError, OutOfMemoryError, UnsupportedError
from gpuq._warn import size_text
from gpuq.data.buffer import Buffer, borrowed
from gpuq.device.info import DeviceInfo
from gpuq.launch.kernel import Kernel
from gpuq.launch.views import is_aligned
from gpuq.ops.dtypes import DType, casts_to
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.jobs.operands import Span

Shape = tuple[int, ...]

# Every device binds a view in place at a multiple of this many bytes.
ALIGNMENT = 256
# The most bytes of one binding. Indices then fit an int, and a slow GPU reads them well within the
# 2 s after which it may be reset.
_MOST_BYTES = 1 << 30
# How an `out` lies to the inputs.
APART, SAME, OVERLAPPING = range(3)


class OpStep(NamedTuple):
    action: Kernel | Literal["copy", "fill"]
    args: tuple[Any, ...]
    threads: int | Shape = 0
    outputs: int = 0
    """So many of its last buffers are written whole, and not read."""
    takes_numbers: bool = False
    """Whether its first arguments are the call's own numbers, which differ from call to call."""


class Script:
    """Its `buffers` are those that the call is given, and then those that it must make."""

    def __init__(self, op: str, info: DeviceInfo, largest: int, device: DeviceState) -> None:
        self.op = op
        self.info = info
        self.largest = largest  # buffer, in bytes
        self.device = device
        # Of where a buffer starts, it knows only the offset from a multiple of this.
        self.alignment = device.alignment
        self.most_bytes = most_bytes(info)
        # The least that Vulkan allows in a workgroup is 128.
        most_threads = min(info.limits.max_local_size[0], info.limits.max_local_threads)
        self.threads = 256 if most_threads >= 256 else 128
        self.buffers: list[Buffer] = []
        self.outs: list[tuple[Buffer, int] | None] = []  # with how each lies to the inputs
        self.results: list[Buffer] = []  # among its buffers
        self.deliveries: list[tuple[Buffer, Buffer]] = []  # results that must yet go to an `out`
        self.steps: list[OpStep] = []

    def takes(self, like: Buffer, same: Buffer | None = None) -> Buffer:
        """A stand-in that is laid out and aligned alike. It has the bytes of `same`, if any."""
        lo = like._span.lo % self.alignment
        hi = lo + like._span.hi - like._span.lo
        span = Span(Resource(hi, self.device, None), lo, hi) if same is None else same._span
        self.buffers.append(borrowed(span)._holding(span, like))
        return self.buffers[-1]

    def empty(self, shape: Shape, dtype: DType, what: str = "") -> Buffer:
        nbytes = prod(shape) * dtype.itemsize
        if nbytes > self.largest:  # before its steps are written: a product can be vast
            raise OutOfMemoryError(
                f"{self.op}: {what or f'its {prod(shape)} temporary elements'} would take "
                f"{size_text(nbytes)} as {dtype}, but a buffer on {self.info.name} may have at "
                f"most {size_text(self.largest)}. Work on one slice at a time, or raise "
                "memory_limit if it is set."
            )
        span = Span(Resource(nbytes, self.device, None), 0, nbytes)
        self.buffers.append(borrowed(span)._alias(span, shape, dtype))
        return self.buffers[-1]

    def returns(
        self,
        shape: Shape,
        dtype: DType,
        *,
        aligned: bool = True,
        contiguous: bool = False,
        elementwise: bool = False,
    ) -> Buffer:
        """Where to write the next result. It overlaps no input.

        An `elementwise` one may be the same as an input, and may have a type that `dtype` casts to.
        """
        what = f"its result, of shape {shape},"
        given = self.outs[len(self.results)] if len(self.results) < len(self.outs) else None
        if given is None:
            self.results.append(self.empty(shape, dtype, what))
            return self.results[-1]
        out, lies = given
        fits = casts_to(dtype, out.dtype) if elementwise else dtype == out.dtype
        if not fits or [n for n in out.shape if n != 1] != [n for n in shape if n != 1]:
            raise ArgumentError(
                f"{self.op}: 'out' is {out.dtype} of shape {out.shape}, but the result is "
                f"{dtype} of shape {shape}. Pass such a buffer, or leave out= out."
            )
        self.results.append(out)
        target = out.reshape(shape)
        usable = lies == APART or (lies == SAME and elementwise)
        if usable and (is_aligned(target) or not aligned) and not (contiguous and target._strides):
            return target
        self.deliveries.append((self.empty(shape, out.dtype, what), target))
        return self.deliveries[-1][0]

    def shader(
        self,
        kernel: Kernel,
        views: Sequence[Buffer],
        values: Sequence[int],
        groups: Shape,
        outputs: int,
    ) -> None:
        """The views are bound as raw bytes, which `gpuq.dispatch` pads to a whole word."""
        width = groups[0] * kernel.local_size[0]
        raw = [borrowed(each._span) for each in views]
        threads = (width, *groups[1:]) if groups[1:] else width
        self.steps.append(OpStep(kernel, (*raw, *values), threads, outputs))

    def fill(self, target: Buffer, value: float) -> None:
        """Of a contiguous view. Zero will do for any type."""
        pattern = np.array(value, target.dtype).tobytes() if value else b"\0"
        self.steps.append(OpStep("fill", (target, pattern)))

    def require(self, dtype: DType) -> None:
        """That the device can do arithmetic in this type."""
        feature = "shaderFloat64" if dtype.kind == "f" else "shaderInt64"
        if dtype.itemsize == 8 and feature not in self.info.features:
            raise UnsupportedError(
                f"{self.op}: {dtype} needs {feature}, which {self.info.name} lacks. Convert the "
                f'data with gpuq.ops.astype(b, "{dtype.name[:-2]}32"), or choose another device.'
            )


def most_bytes(info: DeviceInfo) -> int:
    return min(info.limits.max_storage_range, _MOST_BYTES) // ALIGNMENT * ALIGNMENT


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_down(count: int, step: int) -> int:
    """To a multiple of `step`, unless that would leave nothing."""
    return count // step * step or count


def next_power(count: int) -> int:
    """The least power of two that is no smaller."""
    return 1 << max(count - 1, 0).bit_length()

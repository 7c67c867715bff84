"""Binds what a device cannot take as it is: numpy arrays, and views at awkward offsets."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuq._arrays import check_array
from gpuq._buffer import Buffer
from gpuq._errors import ArgumentError
from gpuq._memory.claims import Claim, overlap
from gpuq._memory.raw import Array
from gpuq._plan import Parameter, Plan, Target
from gpuq._routes import across, inward, outward, repeated, temporary
from gpuq._scheduler.commands import Dispatch
from gpuq._scheduler.job import Work
from gpuq._scheduler.markers import Group
from gpuq._scheduler.operands import Access, Operand, Span, Staged

# A kernel works straight on an array's staged copy if both are small. Every access then crosses
# the bus, which is far cheaper than two more commands for a little work, and far dearer for a lot.
_DIRECT_BYTES = 64 << 10
_DIRECT_THREADS = 1 << 16
_NO_BYTES = np.empty(0, np.uint8)
_ndarray = np.ndarray


class Detour:
    """Temporary buffers, and the jobs that fill them before a dispatch and empty them behind it."""

    def __init__(self) -> None:
        self.before: list[Work] = []
        self.behind: list[Work] = []
        self.temporaries: list[Buffer] = []  # must live until the jobs are queued


class Binder:
    """Collects one dispatch's operands."""

    def __init__(self, target: Target, label: str, threads: int) -> None:
        self.target = target
        self.label = label
        self.threads = threads
        self.bound: list[Operand] = []
        self.spans: list[Span] = []
        self.accesses: list[Access] = []
        self.arrays: list[Staged] = []
        self.detour: Detour | None = None

    def bind(self, plan: Plan, args: tuple[Any, ...]) -> None:
        for parameter in plan.parameters:
            access = parameter.access
            if access is None:
                continue
            value = args[parameter.position]
            nbytes = parameter.size(value.dtype, value.shape)
            self.target.check_range(parameter, nbytes)
            if isinstance(value, Buffer):
                operand = self._buffer(plan, args, parameter, value._span, nbytes)
            elif plan.bindings == 1:
                operand = self._array(parameter, value, nbytes, access.writes)
            else:
                first, writes = self._twins(plan, args, parameter)
                if first is parameter:
                    operand = self._array(parameter, value, nbytes, writes)
                else:
                    operand = self.bound[first.slot]
            self.bound.append(operand)
            if isinstance(operand, Span):
                self.spans.append(operand)
                self.accesses.append(access)

    def wrap(self, job: Dispatch) -> Work:
        return job if self.detour is None else Group(self.detour.before, job, self.detour.behind)

    def _array(self, parameter: Parameter, array: Array, nbytes: int, writes: bool) -> Operand:
        if type(array) is not _ndarray:
            check_array(parameter.label, array)
        if not nbytes and parameter.bytewise and self.threads:
            raise ArgumentError(
                f"{parameter.label} is empty, and Vulkan binds at least one byte, so the kernel "
                "would see one element. Skip the dispatch, or give it threads=0."
            )
        if nbytes <= _DIRECT_BYTES and (self.threads <= _DIRECT_THREADS or not nbytes):
            staged = Staged(Claim(array, writes, parameter.label, None), nbytes, True)
            self.arrays.append(staged)
            return staged
        port, owner = self.target.port, object()
        detour, whole, part = self._stand_in(nbytes, array.nbytes)
        detour.before.append(
            inward(port, self.label, Claim(array, False, parameter.label, owner), part)
        )
        if writes:
            detour.behind.append(
                outward(port, self.label, part, Claim(array, True, parameter.label, owner))
            )
        return whole

    def _buffer(
        self, plan: Plan, args: tuple[Any, ...], parameter: Parameter, span: Span, nbytes: int
    ) -> Operand:
        assert parameter.access is not None
        if not nbytes:
            self.spans.append(span)  # so that a freed one is still refused
            self.accesses.append(parameter.access)
            return self._array(parameter, _NO_BYTES, 0, False)
        if nbytes == span.hi - span.lo and self.target.aligned(parameter, span.lo):
            return span
        for other in plan.parameters:
            value = args[other.position]
            if other is not parameter and other.access is not None and isinstance(value, Buffer):
                written = other.access.writes or parameter.access.writes
                if written and span.overlaps(value._span):
                    raise _overlapping(
                        parameter,
                        other,
                        f"the device cannot bind the first in place (at byte {span.lo}), so it "
                        "would be copied. Start the view at a multiple of 256 bytes, or pass the "
                        "whole buffer and an offset",
                    )
        detour, whole, part = self._stand_in(nbytes, span.hi - span.lo)
        detour.before.append(across(self.target.port, self.label, span, part))
        if parameter.access.writes:
            detour.behind.append(across(self.target.port, self.label, part, span))
        return whole

    def _stand_in(self, nbytes: int, used: int) -> tuple[Detour, Span, Span]:
        """A temporary of `nbytes`, zero past `used`: the whole of it, and the part that is used."""
        buffer = temporary(self.target.port, nbytes)
        detour = self.detour = self.detour or Detour()
        detour.temporaries.append(buffer)
        resource = buffer._span.resource
        if used < nbytes:
            last_word = Span(resource, nbytes - 4, nbytes)
            detour.before.append(repeated(self.target.port, self.label, b"\0", last_word))
        return detour, buffer._span, Span(resource, 0, used)

    def _twins(
        self, plan: Plan, args: tuple[Any, ...], parameter: Parameter
    ) -> tuple[Parameter, bool]:
        """The first binding that has this very array, and whether any that has it is written."""
        assert parameter.access is not None
        array = args[parameter.position]
        first, writes = parameter, parameter.access.writes
        for other in plan.parameters:
            value = args[other.position]
            if other is parameter or other.access is None or isinstance(value, Buffer):
                continue
            if not (other.access.writes or parameter.access.writes or value is array):
                continue
            if value is not array and (_owners(value, array) or not overlap(value, array)):
                continue
            same = value is array or value.__array_interface__ == array.__array_interface__
            if not same or other.size(value.dtype, value.shape) != parameter.size(
                array.dtype, array.shape
            ):
                raise _overlapping(
                    parameter,
                    other,
                    "each array is copied apart. Pass a .copy() of one, or Buffers",
                )
            first = other if other.position < first.position else first
            writes = writes or other.access.writes
        return first, writes


def _owners(first: Array, second: Array) -> bool:
    """Whether both allocated their own memory: the quick way to know that they are apart."""
    return first.flags.owndata and second.flags.owndata


def _overlapping(first: Parameter, second: Parameter, why: str) -> ArgumentError:
    other = second.signature.labels[second.position]
    return ArgumentError(f"{first.label} and '{other}' overlap and one is written, but {why}.")

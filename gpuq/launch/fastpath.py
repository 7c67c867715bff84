"""The two quick ways to bind a dispatch: all plain buffers, or all small arrays.

Each gives None for any other call, which the binder then takes from the start.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuq.data.buffer import Buffer
from gpuq.launch.affinity import buffer_in
from gpuq.launch.plan import DevicePlan, Plan
from gpuq.memory.borrows import ArrayBorrow
from gpuq.memory.raw import Array
from gpuq.scheduler.jobs.operands import Span, Staged

# A kernel works straight on an array's staged copy if both are small. Every access then crosses
# the bus, which is far cheaper than two more commands for a little work, and far dearer for a lot.
_DIRECT_BYTES = 64 << 10
_DIRECT_THREADS = 1 << 16
# Up to here, comparing every pair of arrays is quicker than sorting them.
_FEW_BINDINGS = 16
_ndarray = np.ndarray


def direct(nbytes: int, threads: int) -> bool:
    """Whether a kernel should work straight on an array's staged copy."""
    return nbytes <= _DIRECT_BYTES and (threads <= _DIRECT_THREADS or not nbytes)


def few(plan: Plan) -> bool:
    return plan.bindings <= _FEW_BINDINGS


def volume(plan: Plan, args: tuple[Any, ...]) -> int:
    """The bytes of all that is bound, which helps to foresee how long the job will take."""
    nbytes = 0
    for position in range(plan.bindings):
        value = args[position]
        buffer = buffer_in(value)
        if buffer is not None:
            nbytes += buffer._span.hi - buffer._span.lo
        elif isinstance(value, _ndarray):
            nbytes += value.nbytes
    return nbytes


def bind_in_place(plan: Plan, target: DevicePlan, args: tuple[Any, ...]) -> list[Span] | None:
    """The spans to bind, if every argument is a buffer that the device takes as it is."""
    spans = []
    for parameter in plan.parameters:
        if parameter.access is not None:
            value = args[parameter.position]
            if type(value) is not Buffer or not parameter.block:
                return None
            buffer = value
            span = buffer._span
            nbytes = parameter.size(buffer._dtype, buffer._shape)
            target.check_range(parameter, nbytes)
            if not nbytes or nbytes != span.hi - span.lo or not target.aligned(parameter, span.lo):
                return None
            spans.append(span)
    return spans


def stage_all(
    plan: Plan, target: DevicePlan, args: tuple[Any, ...], threads: int
) -> list[Staged] | None:
    """What to bind, if every argument is a small plain array that can overlap no other."""
    if not few(plan):
        return None
    arrays = []
    for parameter in plan.parameters:
        array = args[parameter.position]
        if type(array) is not _ndarray or parameter.access is None or not parameter.block:
            return None
        for position in range(parameter.position):
            if args[position] is array or not owners(args[position], array):
                return None
        nbytes = parameter.size(array.dtype, array.shape)
        if not nbytes or not direct(nbytes, threads):
            return None
        target.check_range(parameter, nbytes)
        borrow = ArrayBorrow(array, parameter.access.writes, parameter.label, None)
        arrays.append(Staged(borrow, nbytes, True))
    return arrays


def owners(first: Array, second: Array) -> bool:
    """Whether both allocated their own memory: the quick way to know that they are apart."""
    return first.flags.owndata and second.flags.owndata

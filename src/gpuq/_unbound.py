"""The buffers that a dispatch reaches with no descriptor: by pointer, or for its grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuq._buffer import Buffer
from gpuq._errors import ArgumentError, DeviceLostError

if TYPE_CHECKING:
    from gpuq._plan import Plan
    from gpuq._scheduler.general import Extras
    from gpuq._scheduler.operands import Access, Span
    from gpuq._scheduler.port import DeviceState


def take_pointers(
    plan: Plan, args: tuple[Any, ...], extras: Extras, used: list[tuple[Span, Access]]
) -> tuple[Any, ...]:
    """The arguments with 0 for each buffer's address, which is known only at the job's turn."""
    if len(args) != plan.count:  # a raw push block
        return args
    values = list(args)
    for at, offset in plan.pointers:
        value = values[plan.bindings + at]
        if isinstance(value, Buffer):
            extras.pointers.append((offset, value._span))
            used.append((value._span, plan.pointer_access))
            values[plan.bindings + at] = 0
    return tuple(values)


def grid_span(plan: Plan, buffer: Buffer) -> Span:
    """The workgroup counts of an indirect dispatch."""
    span = buffer._span
    if buffer.dtype not in (np.uint32, np.int32) or buffer.size != 3 or span.lo % 4:
        raise ArgumentError(
            f"{plan.name}: groups= is {buffer!r}, but must hold three aligned uint32: the counts "
            "along x, y and z. Pass a slice or a view of it that does."
        )
    return span


def check_addresses(plan: Plan, used: list[tuple[Span, Access]], state: DeviceState) -> None:
    """A fixed address means nothing on another device or a reopened one, and would fault there."""
    for span, _ in used:
        home, anchor = span.resource.home, span.resource.anchor
        if anchor is None:
            continue
        if anchor.lost is not None:
            raise DeviceLostError(
                f"{plan.name}: a buffer in reads= or writes= lost its address with {home}. Take "
                "its .address again, and rewrite the pointers to it."
            )
        if home is not state:
            raise ArgumentError(
                f"{plan.name}: a buffer in reads= or writes= has its address on {home}, but the "
                f"job runs on {state}. Use device={home.index}, or pass the Buffer as the pointer."
            )

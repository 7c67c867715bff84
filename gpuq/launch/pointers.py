"""The buffers that a dispatch reaches with no descriptor: by pointer, or for its grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuq._errors import ArgumentError, DeviceLostError
from gpuq.data.buffer import Buffer, check_addressable
from gpuq.launch.plan import INDIRECT, Plan
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.jobs.dispatch import Extras
from gpuq.scheduler.jobs.operands import READ, Access, Span


class Unbound:
    """Takes those buffers out of a call. `listed` are the ones in `reads=` and `writes=`.

    `args` has 0 for each buffer's address, which is known only at the job's turn.
    """

    def __init__(
        self, plan: Plan, args: tuple[Any, ...], groups: Any, listed: list[tuple[Span, Access]]
    ) -> None:
        self.args = args
        self.groups = groups
        self.uses: list[tuple[Span, Access]] = []
        self._plan = plan
        self._listed = listed
        extras = Extras()
        if len(args) == plan.count:  # else it ends in a raw push block
            self._take_pointers(extras)
        if type(groups) is Buffer:
            self._take_grid(extras)
        self.extras = extras if self.uses else None
        self.uses += listed

    def check(self, state: DeviceState) -> None:
        """Raise if the addresses would be of no use on the device that runs the job."""
        if self.extras is not None and self.extras.pointers:
            check_addressable(state)
        if self._plan.signature.address_access != "none":
            for span, _ in self._listed:
                self._check_anchor(span, state)

    def _take_pointers(self, extras: Extras) -> None:
        plan, values = self._plan, list(self.args)
        for at, offset in plan.pointers:
            value = values[plan.bindings + at]
            if isinstance(value, Buffer):
                extras.pointers.append((offset, value._span))
                self.uses.append((value._span, plan.pointer_access))
                values[plan.bindings + at] = 0
        self.args = tuple(values)

    def _take_grid(self, extras: Extras) -> None:
        buffer = self.groups
        if buffer.dtype not in (np.uint32, np.int32) or buffer.size != 3 or buffer._span.lo % 4:
            raise ArgumentError(
                f"{self._plan.name}: groups= is {buffer!r}, but must hold three aligned uint32: "
                "the counts along x, y and z. Pass a slice or a view of it that does."
            )
        extras.grid, self.groups = buffer._span, INDIRECT
        self.uses.append((buffer._span, READ))

    def _check_anchor(self, span: Span, state: DeviceState) -> None:
        """A fixed address would fault on another device, or on a reopened one."""
        name, home, anchor = self._plan.name, span.resource.home, span.resource.anchor
        if anchor is not None and anchor.lost is not None:
            raise DeviceLostError(
                f"{name}: a buffer in reads= or writes= lost its address with {home}. Take its "
                ".address again, and rewrite the pointers to it."
            )
        if anchor is not None and home is not state:
            raise ArgumentError(
                f"{name}: a buffer in reads= or writes= has its address on {home}, but the job "
                f"runs on {state}. Use device={home.index}, or pass the Buffer as the pointer."
            )

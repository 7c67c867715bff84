"""Chooses the device for a dispatch, from the homes of its buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.data.buffer import Buffer
from gpuq.data.checks import misplaced
from gpuq.data.image import Image, SampledImage
from gpuq.launch.plan import Plan
from gpuq.runtime.context import Context, mixed
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.jobs.operands import Access, Span

_ndarray = np.ndarray


def choose_device(
    context: Context,
    plan: Plan,
    args: tuple[Any, ...],
    device: Any,
    unbound: list[tuple[Span, Access]] | None,
) -> DeviceState:
    """Also checks that the buffers may meet there."""
    home: DeviceState | None = None
    rank = -1  # of the use that `home` comes from: none, a read, a write
    alike = True
    for parameter in plan.parameters:
        buffer = buffer_in(args[parameter.position])
        if buffer is not None:
            access = parameter.access
            use = 0 if access is None else 2 if access.writes else 1
            alike = alike and (home is None or home is buffer._span.resource.home)
            if use > rank:
                home, rank = buffer._span.resource.home, use
        elif parameter.access is None:
            _check_unused(parameter.label, args[parameter.position])
    if unbound is not None:
        for span, access in unbound:
            use = 2 if access.writes else 1
            if use > rank:
                home, rank = span.resource.home, use
    state = context.choose_device(device, home)
    if home is not None and not (alike and state is home and unbound is None):
        _check_homes(plan, args, unbound, state)
    return state


def buffer_in(value: Any) -> Buffer | None:
    """The buffer that holds an argument's data, if one does."""
    if type(value) is Buffer:
        return value
    if type(value) is _ndarray:
        return None
    image = value.image if isinstance(value, SampledImage) else value
    return image._texels if isinstance(image, Image) else None


def _check_unused(label: str, value: Any) -> None:
    """A number here means that the arguments have slipped by one."""
    if value is not None and not isinstance(value, _ndarray | Mapping):
        raise misplaced(label, value, "a Buffer or a numpy array, or None since it is unused")


def _check_homes(
    plan: Plan, args: tuple[Any, ...], unbound: list[tuple[Span, Access]] | None, state: DeviceState
) -> None:
    for parameter in plan.parameters:
        buffer = buffer_in(args[parameter.position])
        if buffer is not None:
            check_home(parameter.label, buffer._span.resource.home, state)
    for span, _ in unbound or ():
        check_home(f"{plan.name}: a buffer that is not bound", span.resource.home, state)


def check_home(label: str, home: DeviceState, state: DeviceState) -> None:
    if home.engine is not state.engine:
        raise mixed(label, home.engine, state.engine)
    if home is not state and not home.engine.migrate:
        raise ArgumentError(
            f"{label} is on {home}, but the job runs on {state}, and the scheduler has "
            f"migrate=False. Pass buffer.to({state.index}), or use device={home.index}."
        )

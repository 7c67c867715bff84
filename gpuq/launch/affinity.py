"""The rule that gives a call its device, from the homes of its buffers."""

from __future__ import annotations

from typing import Any

from gpuq._errors import ArgumentError
from gpuq.runtime.context import Context, mixed
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.jobs.operands import Access

# What errors call a buffer, its home, and what the call does with it, if anything.
Use = tuple[str, DeviceState, Access | None]


def choose_device(context: Context, device: Any, uses: list[Use]) -> DeviceState:
    """Also checks that the buffers may meet there."""
    chosen = context.choose_device(device, preferred_home(uses))
    for label, home, _ in uses:
        if home is not chosen:
            check_home(label, home, chosen)
    return chosen


def preferred_home(uses: list[Use]) -> DeviceState | None:
    """That of the first buffer that is written, else of the first that is read, else the first."""
    best, best_rank = None, -1
    for _, home, access in uses:
        rank = 0 if access is None else 2 if access.writes else 1
        if rank > best_rank:
            best, best_rank = home, rank
    return best


def check_home(label: str, home: DeviceState, chosen: DeviceState) -> None:
    if home.monitor is not chosen.monitor:
        raise mixed(label, home.monitor, chosen.monitor)
    if not home.monitor.options.migrate:
        raise ArgumentError(
            f"{label} is on {home}, but the job runs on {chosen}, and the scheduler has "
            f"migrate=False. Pass buffer.to({chosen.index}), or use device={home.index}, or for "
            f"a call that has no such keyword `with gpuq.use({home.index}):`."
        )

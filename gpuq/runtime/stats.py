"""What a scheduler has done, and the memory that it holds."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from gpuq._errors import GpuqError
from gpuq._signals import uninterrupted
from gpuq.device.memory import Allocation
from gpuq.runtime.handles import Device
from gpuq.runtime.scheduler import covered
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.lock import interrupting
from gpuq.scheduler.engine import engine_of


@dataclass(frozen=True)
class Stats:
    """What `gpuq.stats()` gives: counts since the scheduler started, and device memory now.

    Attributes:
        jobs: All that were queued.
        pending: Those of them that have not finished.
        batches: Submissions to the driver.
        barriers: Those that gpuq put between jobs.
        bytes_uploaded: From arrays.
        bytes_downloaded: To arrays.
        bytes_moved: Between devices, and to and from the host by spilling.
        memory_used: The bytes that buffers and images take.
        memory_reserved: Held from the driver: what is used, and what the pool keeps for reuse.
        memory_budget: The bytes past which buffers spill to the host.
        events_lost: By the job log, for all the scheduler's devices together.
    """

    __module__ = "gpuq"

    jobs: int
    pending: int
    batches: int
    barriers: int
    bytes_uploaded: int
    bytes_downloaded: int
    bytes_moved: int
    memory_used: int
    memory_reserved: int
    memory_budget: int
    events_lost: int


def stats(device: Device | int | None = None) -> Stats:
    """The counts of jobs and bytes on `device`, as a `Stats`. None sums all devices."""
    states = covered(device)
    engine_of(states[0]).request(None)
    figures = [sum(column) for column in zip(*map(_figures, states), strict=True)]
    log_writer = engine_of(states[0]).log_writer
    return Stats(*[*figures, 0 if log_writer is None else log_writer.lost])


@uninterrupted
def trim(device: Device | int | None = None) -> int:
    """Give the driver back the pooled memory that nothing uses. Returns the device bytes freed."""
    states = covered(device)
    engine = engine_of(states[0])
    chunks: list[Allocation] = []
    slabs: list[Allocation] = []

    def collect() -> None:
        for state in states:
            if state.opened is not None:
                chunks.extend(state.opened.memory.pool.trim(0))
                slabs.extend(state.opened.memory.staging.trim() + state.opened.trim_bounce())

    if interrupting():
        return 0
    engine.locked(None)  # dropped buffers go back to the pool first
    engine.locked(collect)
    for allocation in chunks + slabs:
        allocation.free()
    return sum(chunk.nbytes for chunk in chunks)


def _figures(state: DeviceState) -> tuple[int, ...]:
    opened, budget = state.opened, state.limit
    used = reserved = 0
    if opened is not None:
        used, reserved = opened.memory.pool.used, opened.memory.pool.reserved
        with contextlib.suppress(GpuqError):  # just lost
            budget = min(budget, opened.logical.budget())
    counts = (state.jobs, state.pending, state.batches, state.barriers)
    moved = (state.bytes_uploaded, state.bytes_downloaded, state.bytes_moved)
    return *counts, *moved, used, reserved, budget

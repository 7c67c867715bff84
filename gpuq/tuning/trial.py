"""One timed run of a kernel."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

from gpuq.launch.call import dispatch_job
from gpuq.launch.kernel import Kernel
from gpuq.runtime.context import current
from gpuq.runtime.handles import Device, Job
from gpuq.scheduler.core.estimates import Estimate, unknown
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.dispatch import DispatchJob
from gpuq.scheduler.jobs.group import lead_of
from gpuq.scheduler.jobs.slices import SlicedDispatchJob


class Trial(NamedTuple):
    job: Job[None]
    estimate: Estimate

    async def seconds(self) -> float:
        await self.job
        return self.estimate.seconds


def trial(
    kernel: Kernel,
    args: tuple[Any, ...],
    threads: Any,
    device: Device,
    named: dict[str, Any] | None = None,
) -> Trial:
    job = dispatch_job(kernel, args, threads, device, None, named)
    estimate = time_alone(job)
    return Trial(current().submit(job), estimate)


def time_alone(job: BaseJob) -> Estimate:
    """Have a dispatch timed whole, in a batch of its own, whether or not timing is on.

    Both come from an estimate that no other job shares: an unknown job goes alone, and its estimate
    learns the time of that batch.
    """
    lead = cast("DispatchJob", lead_of(job))
    if isinstance(lead, SlicedDispatchJob):
        lead.divides = False
    estimate = lead.estimate = unknown()
    return estimate

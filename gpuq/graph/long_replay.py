"""The replay of a graph with many stages, such as one whose devices take turns at every step.

Queueing every stage would cost its caller as much as the plain calls do. So it takes its place in
the order as one job, and at its turn queues the stages a few at a time, as earlier ones end. They
follow one another as the graph says, and get their memory and data as any job does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from gpuq.graph.capture import Step
from gpuq.graph.group_replay import GroupReplay, log_as, stage_job, sum_up, tell_fresh
from gpuq.graph.replay import log_steps, moved, visible
from gpuq.graph.scratch import Scratch
from gpuq.graph.stages import Stage, merged
from gpuq.graph.temporaries import Arena
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.errors import JOB_ERRORS, to_keep
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.dispatch import DispatchJob
from gpuq.scheduler.jobs.operands import Access, Span
from gpuq.scheduler.tracer import fault_of

# Fewer stages are queued at the call, so that they can share batches with the jobs around them.
_LEAST_STAGES = 16
# Enough for every device to have its next stages queued, so that their data is prefetched.
_QUEUED_STAGES = 32
_READS, _WRITES = Access(remote=True), Access(writes=True, remote=True)


class Schedule:
    """What the long replays of one graph share."""

    def __init__(
        self, stages: list[Stage], steps: list[Step], temporaries: Collection[Resource]
    ) -> None:
        self.stages = stages
        uses = merged(steps, temporaries)
        self.spans = [span for span, _ in uses]
        self.accesses = tuple([_WRITES if access.writes else _READS for _, access in uses])
        self.seconds: dict[DeviceState, float] = defaultdict(float)  # as its last replay expected
        for stage in stages:
            plan = stage.segment_plan
            self.seconds[stage.opened.device] += 0.0 if plan is None else plan.seconds
        # For each stage, the temporaries that it shares with others, and which of them end there.
        self.shared: list[list[Resource]] = []
        last: dict[Resource, int] = {}
        for stage in stages:
            own = set(stage.laid_out)
            self.shared.append([r for r in stage.resources if r in temporaries and r not in own])
            last |= dict.fromkeys(self.shared[-1], stage.position)
        self.last = last

    def replay(
        self,
        home: DeviceState,
        label: str,
        scratch: Scratch | None,
        arena: Arena | None,
        targets: dict[Resource, Span] | None,
    ) -> BaseJob:
        job = LongReplay(label, self, scratch, arena, targets)
        shares: list[BaseJob] = [
            _Share(device, job, seconds) for device, seconds in self.seconds.items()
        ]
        return GroupReplay(home, label, [job] + shares, self.stages, targets)  # noqa: RUF005


class _Share(BaseJob):
    """Stands for a long replay on one of its devices, in the backlog and to `synchronize`."""

    def __init__(self, device: DeviceState, replay: BaseJob, seconds: float) -> None:
        BaseJob.__init__(self, device, replay.label)
        self.after = [replay]
        self.seconds = seconds

    def duration(self) -> float:
        return self.seconds


def schedule_for(
    stages: list[Stage], steps: list[Step], temporaries: Collection[Resource]
) -> Schedule | None:
    """None with an image, whose texture goes by each step's place in the order."""
    if len(stages) < _LEAST_STAGES:
        return None
    for step in steps:
        if isinstance(step.job, DispatchJob) and step.job.extras and step.job.extras.image_uses:
            return None
    return Schedule(stages, steps, temporaries)


class LongReplay(BufferJob):
    """A host job, so all that it follows has ended by its first turn."""

    def __init__(
        self,
        label: str,
        schedule: Schedule,
        scratch: Scratch | None,
        arena: Arena | None,
        targets: dict[Resource, Span] | None,
    ) -> None:
        spans = moved(schedule.spans, targets)
        self.init_buffer_job(schedule.stages[0].opened, label, spans, schedule.accesses)
        self.schedule = schedule  # these until it retires
        self.scratch = scratch
        self.arena = arena
        self.targets = {} if targets is None and schedule.last else targets
        self.fresh: frozenset[Resource] = frozenset()
        self.jobs: list[BaseJob] = []  # of the stages so far
        self.ended = 0  # so many of the first have retired
        self.first_error: BaseException | None = None
        self.by_device = dict.fromkeys(schedule.seconds, 0.0)

    def describe(self) -> tuple[str, int]:
        return "replay", 0

    def check(self) -> None:
        self.check_freed()

    def enter(self) -> None:
        if self.scratch is not None:
            self.fresh = self.scratch.review()
        BufferJob.enter(self)
        if self.scratch is not None:
            self.scratch.claim()

    def admit(self) -> bool:
        self.admitted = True
        jobs = self.jobs
        while self.ended < len(jobs):
            job = jobs[self.ended]
            if not job.retired:
                break
            self.ended += 1
            job.group = None
            if self.first_error is None:
                self.first_error = job.error
        most = min(len(self.schedule.stages), self.ended + _QUEUED_STAGES)
        while self.error is None and len(jobs) < most:
            self._queue(self.schedule.stages[len(jobs)])
        if self.ended < len(jobs):
            self.follow(jobs[self.ended])
            return False
        if self.error is None:
            self.schedule.seconds = self.by_device
            self.error = self.first_error  # each stage has spoiled what it should
        else:
            self._spoil(self.error)
        return True

    def fail(self, error: BaseException) -> None:
        """No more stages are queued. Its outputs are spoiled once those that were have ended."""
        BaseJob.fail(self, error)

    def begun(self) -> bool:
        return self.admitted

    def written(self) -> list[Any]:
        return visible(BufferJob.written(self), self.fresh)

    def leave(self) -> None:
        BufferJob.leave(self)
        sum_up(self, self.jobs)
        unqueued = self.schedule.stages[len(self.jobs) :]
        if unqueued and self.error is not None and self.call is not None and self.call.by_steps:
            outline = [info for stage in unqueued for info in stage.outline()]
            log_steps(self, outline).fault = fault_of(self.error)
        if self.targets is not None:
            for resource in self.schedule.last.keys() & self.targets.keys():  # if it was cut short
                self.targets[resource].resource.free()
        self.schedule = self.scratch = self.arena = self.targets = None  # type: ignore[assignment]
        self.jobs, self.fresh, self.first_error = [], frozenset(), None

    def _queue(self, stage: Stage) -> None:
        assert self.stream is not None and self.flow is not None
        targets, shared = self.targets, self.schedule.shared[stage.position]
        own = targets
        if targets is not None and shared:
            for resource in shared:
                if resource not in targets:
                    targets[resource] = _new_like(resource)
            own = {each: targets[each] for each in stage.resources if each in targets}
        job = stage_job(self.label, stage, self.arena, own, self.jobs)
        tell_fresh(job, stage, self.fresh, own)
        try:
            job.reserve()
        except JOB_ERRORS as error:
            job.fail(to_keep(error, self.name))
            job.release()
        job.group, job.internal, job.ordered = self, True, True
        job.waiting += 1
        log_as(job, stage, self)
        self.owner.enter(job, self.stream, self.scope)
        if job.record is not None and self.record is not None:
            job.record.waited_like(self.record)
            job.record.hazards = self.record.hazards
        self.jobs.append(job)
        for position in stage.earlier:
            job.follow(self.jobs[position])
        self.by_device[job.device] += job.estimated
        job.promote(self.flow.priority)
        job.unblock()
        for resource in shared:
            if targets is not None and self.schedule.last[resource] == stage.position:
                targets.pop(resource).resource.free()


def _new_like(model: Resource) -> Span:
    resource = Resource(model.nbytes, model.home, None)
    resource.private, resource.form = True, model.form
    return Span(resource, 0, model.nbytes)

"""A replay of several stages, each of which is a job of its own."""

from __future__ import annotations

from typing import Any, cast

from gpuq.graph.replay import ReplayJob, begin_steps, moved, visible
from gpuq.graph.scratch import Scratch
from gpuq.graph.stages import Stage
from gpuq.graph.temporaries import Arena
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.group import Group
from gpuq.scheduler.jobs.operands import Clones, Span

_NOTHING: frozenset[Resource] = frozenset()


def new_replay(
    home: DeviceState,
    label: str,
    stages: list[Stage],
    scratch: Scratch | None,
    arena: Arena | None,
    targets: dict[Resource, Span] | None,
    temporaries: object,
) -> BaseJob:
    """The job that runs `stages` once, with `targets` in the place of some resources."""
    if len(stages) == 1 and not stages[0].standalone:
        return ReplayJob(label, stages[0], scratch, arena, targets)
    jobs: list[BaseJob] = []
    for stage in stages:
        jobs.append(stage_job(label, stage, arena, targets, jobs))
    return _Stages(home, label, jobs, temporaries, stages, scratch, targets)


def stage_job(
    label: str,
    stage: Stage,
    arena: Arena | None,
    targets: dict[Resource, Span] | None,
    earlier: list[BaseJob],
) -> BufferJob:
    """For one of several stages. `earlier` has the jobs of those before it."""
    if stage.standalone:
        job = stage.steps[0].job.clone(Clones(targets))
    else:
        job = ReplayJob(label, stage, None, arena, targets)
    if stage.named or (stage.outside and stage.standalone):
        named = [earlier[position] for position in stage.named]
        job.after = stage.outside + named if stage.standalone else named
    return job


def tell_fresh(
    job: BufferJob, stage: Stage, fresh: frozenset[Resource], targets: dict[Resource, Span] | None
) -> None:
    """Tell a stage's job what is scratch, before it is queued."""
    if isinstance(job, ReplayJob):
        job.fresh = fresh
    elif stage.steps[0].unwritten:
        if stage.fresh is not fresh:
            stage.declare(list(stage.steps[0].uses(fresh)))
            stage.fresh = fresh
        job.spans, job.accesses = moved(stage.spans, targets), stage.accesses


def log_as(job: BaseJob, stage: Stage, replay: BaseJob) -> None:
    """Before a stage's job is queued: say which event stands for it."""
    call = replay.call
    if call is not None:
        own = call.by_steps and stage.standalone
        job.logged_as = call.job + stage.number(stage.steps[0]) if own else call.job


def sum_up(replay: BaseJob, jobs: list[BaseJob]) -> None:
    """As `replay` retires: it was `jobs`."""
    if replay.record is not None:
        replay.record.sum_up([job.record for job in jobs if job.record is not None])


class GroupReplay(Group):
    """Its members run `stages`."""

    def __init__(
        self,
        home: DeviceState,
        label: str,
        members: list[BaseJob],
        stages: list[Stage],
        targets: dict[Resource, Span] | None,
        temporaries: object = None,
    ) -> None:
        Group.__init__(self, home, label, members, None, temporaries)
        self.stages = stages  # these until it retires
        self.targets = targets

    def describe(self) -> tuple[str, int]:
        return "replay", 0

    def enter(self) -> None:
        if self.call is not None and self.stages:
            begin_steps(self, self.stages[0], self.targets)
        self.brief()
        Group.enter(self)

    def brief(self) -> None:
        """Tell its members what they need to know before they are queued."""
        for member in self.members:
            member.logged_as = self.id

    def leave(self) -> None:
        if self.record is not None:
            self.record.after = []  # it has only its members
        sum_up(self, self.members)
        Group.leave(self)
        self.stages, self.targets = [], None

    def gpu_time(self) -> float | None:
        if self.record is None or not self.retired or self.error is not None:
            return None
        return max(self.record.gpu, 0.0)


class _Stages(GroupReplay):
    """It queues every stage at the call, and tells each what is scratch."""

    def __init__(
        self,
        home: DeviceState,
        label: str,
        jobs: list[BaseJob],
        temporaries: object,
        stages: list[Stage],
        scratch: Scratch | None,
        targets: dict[Resource, Span] | None,
    ) -> None:
        GroupReplay.__init__(self, home, label, jobs, stages, targets, temporaries)
        self.scratch = scratch
        self.fresh = _NOTHING

    def enter(self) -> None:
        if self.scratch is not None:
            self.fresh = self.scratch.review()
        GroupReplay.enter(self)
        if self.scratch is not None:
            self.scratch.claim()

    def brief(self) -> None:
        for position in range(len(self.stages)):
            stage, job = self.stages[position], self.members[position]
            log_as(job, stage, self)
            if self.scratch is not None:
                tell_fresh(cast("BufferJob", job), stage, self.fresh, self.targets)

    def leave(self) -> None:
        GroupReplay.leave(self)
        self.scratch, self.fresh = None, _NOTHING

    def written(self) -> list[Any]:
        return visible(Group.written(self), self.fresh)

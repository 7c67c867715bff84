"""The jobs of a replay."""

from __future__ import annotations

from typing import Any

from gpuq.graph.scratch import Scratch
from gpuq.graph.segments import Encoding, Segment, SegmentPlan
from gpuq.graph.stages import Stage
from gpuq.log.record import Record
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.errors import JOB_ERRORS, to_keep
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.group import Group

_NOTHING: frozenset[Resource] = frozenset()
_NO_JOBS: list[BaseJob] = []


def new_replay(
    home: DeviceState, label: str, stages: list[Stage], scratch: Scratch | None
) -> BaseJob:
    """The job that runs `stages` once."""
    if len(stages) == 1 and not stages[0].standalone:
        return ReplayJob(label, stages[0], scratch)
    jobs: list[BaseJob] = []
    for stage in stages:
        job = stage.steps[0].job.clone() if stage.standalone else ReplayJob(label, stage, None)
        if stage.named or (stage.outside and stage.standalone):
            named = [jobs[position] for position in stage.named]
            job.after = stage.outside + named if stage.standalone else named
        jobs.append(job)
    return (
        Group(home, label, jobs) if scratch is None else _Stages(home, label, jobs, stages, scratch)
    )


class _Stages(Group):
    """A replay of several jobs, which tells each what is scratch."""

    def __init__(
        self,
        home: DeviceState,
        label: str,
        jobs: list[BaseJob],
        stages: list[Stage],
        scratch: Scratch,
    ) -> None:
        Group.__init__(self, home, label, jobs)
        self.stages = stages
        self.scratch: Scratch | None = scratch
        self.fresh = _NOTHING

    def enter(self) -> None:
        scratch = self.scratch
        assert scratch is not None
        self.fresh = fresh = scratch.review()
        for stage, job in zip(self.stages, self.members, strict=True):
            if isinstance(job, ReplayJob):
                job.fresh = fresh
            elif stage.steps[0].unwritten:
                assert isinstance(job, BufferJob)
                if stage.fresh is not fresh:
                    stage.declare(list(stage.steps[0].uses(fresh)))
                    stage.fresh = fresh
                job.spans, job.accesses = stage.spans, stage.accesses
        Group.enter(self)
        scratch.claim()

    def leave(self) -> None:
        Group.leave(self)
        self.stages, self.scratch, self.fresh = [], None, _NOTHING

    def written(self) -> list[Any]:
        return _visible(Group.written(self), self.fresh)


def _visible(written: list[Resource], fresh: frozenset[Resource]) -> list[Resource]:
    """Nobody could notice the loss of scratch that only graphs hold."""
    return [each for each in written if not (each.orphaned and each in fresh)]


class SegmentJob(Command):
    """Runs one segment. The replay that sends it ahead holds the buffers."""

    def __init__(self, replay: Command) -> None:
        self.init_command(replay.opened, replay.name, [], (), None)
        self.internal, self.counted = True, False
        self.stream, self.flow, self.level = replay.stream, replay.flow, replay.level

    def load(self, plan: SegmentPlan, segment: Segment) -> None:
        assert self.flow is not None
        if segment.encoding is None:
            segment.encoding = Encoding(self.opened, plan.steps[segment.start : segment.stop])
        queue = self.opened.logical.compute[self.opened.fair_queues.index(self.flow.fair_queue)]
        self.segment: Segment | None = segment
        self.encoding: Encoding | None = segment.encoding
        self.packed = segment.encoding.packed(queue)
        self.estimate, self.transfers = segment.estimate, segment.encoding.transfers

    def describe(self) -> tuple[str, int]:
        return "replay", 0

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        assert self.encoding is not None
        parts.append(self.packed)
        self.device.barriers += self.encoding.barriers

    def leave(self) -> None:
        if self.error is None and self.segment is not None and self.segment.guesses is not None:
            self.segment.teach(-self.id)  # apart from the numbers of batches
        BufferJob.leave(self)
        self.segment = self.encoding = None
        self.packed = b""


class ReplayJob(SegmentJob):
    """One stage, ordered and placed as one job.

    At each of its turns it sends one segment ahead, and follows that. So other streams get their
    turns in between. It runs the last segment itself, and only then frees its followers.

    If some steps are not to run, it sends all the others ahead, and then fails with their error.
    """

    def __init__(self, label: str, stage: Stage, scratch: Scratch | None) -> None:
        self.init_command(stage.opened, label, stage.spans, stage.accesses, None)
        self.stage: Stage | None = stage
        self.outside = stage.outside
        self.plan = stage.segment_plan
        self.scratch = scratch  # None in a group, which sets `fresh` itself
        self.fresh = _NOTHING
        self.skipped: BaseException | None = None  # the error of the first step that is not to run
        self.position = 0  # of the first step that is yet to be sent
        self.segment = self.encoding = None
        self.ahead: SegmentJob | None = None  # the segment that it sent last
        self.records: list[Record] | None = None  # its segment jobs', with timing on

    def enter(self) -> None:
        plan = self.plan
        assert plan is not None
        for producer in self.outside:
            self.follow(producer)
        if self.scratch is None:
            BufferJob.enter(self)
        else:
            self.fresh = self.scratch.review()
            BufferJob.enter(self)
            self.scratch.claim()
        self.estimate = plan.expected(0)
        if plan.unbuilt:
            plan.unbuilt = [program for program in plan.unbuilt if program.header is None]
            for program in plan.unbuilt:
                self.depend(self.owner.build(program, self))

    def admit(self) -> bool:
        if not self.admitted:
            if not BufferJob.admit(self):
                return False
            if self.error is None:
                self._choose_plan()
        elif self.opened.halt is not None:
            self.fail(self.opened.halt)
        elif self.ahead is not None and self.ahead.error is not None:
            self.fail(self.ahead.error)
        if self.error is not None:
            return True
        plan = self.plan
        assert plan is not None
        if self.position == len(plan.steps):
            self.error = self.skipped  # `fail` would spoil what the others write
            return True
        try:
            segment = plan.segment(self.position)
            if segment.stop == len(plan.steps) and self.skipped is None:
                self.load(plan, segment)
                return True
            self._send_ahead(plan, segment)
        except JOB_ERRORS as error:
            self.fail(to_keep(error, self.name))
            return True
        return False

    def fail(self, error: BaseException) -> None:
        if self.error is self.skipped:  # so the steps that were to run have failed too
            self.error = None
        BufferJob.fail(self, error)

    def written(self) -> list[Any]:
        return _visible(BufferJob.written(self), self.fresh)

    def begun(self) -> bool:
        return self.admitted

    def leave(self) -> None:
        SegmentJob.leave(self)
        self.stage = self.plan = self.scratch = self.ahead = None
        self.fresh, self.outside = _NOTHING, _NO_JOBS

    def gpu_time(self) -> float | None:
        if self.record is None or self.record.gpu < 0:
            return None
        return self.record.gpu + sum([record.gpu for record in self.records or ()])

    def _choose_plan(self) -> None:
        """The stage's own, unless an earlier failure stops some of its steps."""
        assert self.stage is not None
        assert self.plan is not None
        if self._meets_failure():
            steps, self.skipped = self.stage.triage(self.fresh)
            if self.skipped is not None:
                self.plan = SegmentPlan(self.opened, steps, [])
        self.plan.locate()

    def _meets_failure(self) -> bool:
        for span in self.spans:
            if span.resource.spoiled and span.resource.spoiler(span.lo, span.hi) is not None:
                return True
        for producer in self.outside:  # noqa: SIM110
            if producer.error is not None:
                return True
        return False

    def _send_ahead(self, plan: SegmentPlan, segment: Segment) -> None:
        assert self.flow is not None
        job = SegmentJob(self)
        job.load(plan, segment)
        job.after = None if self.ahead is None else [self.ahead]
        self.owner.spawn(job, self)
        if job.record is not None:
            self.records = self.records or []
            self.records.append(job.record)
        self.ahead, self.position = job, segment.stop
        if segment.stop < len(plan.steps):
            self.estimate = plan.expected(segment.stop)
        self.follow(job)
        self.flow.push(job)

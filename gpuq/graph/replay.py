"""The jobs of a replay."""

from __future__ import annotations

from gpuq._errors import GpuqError
from gpuq.graph.segments import Encoding, Segment, SegmentPlan
from gpuq.graph.stages import Stage
from gpuq.log.record import Record
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.group import Group


def new_replay(home: DeviceState, label: str, stages: list[Stage]) -> BaseJob:
    """The job that runs `stages` once."""
    jobs: list[BaseJob] = []
    for stage in stages:
        job: BufferJob
        if stage.standalone:
            job = stage.steps[0].job.clone()
            job.spans, job.accesses = stage.spans, stage.accesses
        else:
            job = ReplayJob(label, stage)
        if stage.outside or stage.named:
            job.after = stage.outside + [jobs[position] for position in stage.named]
        jobs.append(job)
    return jobs[0] if len(stages) == 1 and not stages[0].standalone else Group(home, label, jobs)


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
    """

    def __init__(self, label: str, stage: Stage) -> None:
        self.init_command(stage.opened, label, stage.spans, stage.accesses, None)
        self.plan = stage.segment_plan
        self.position = 0  # of the first step that is yet to be sent
        self.segment = self.encoding = None
        self.ahead: SegmentJob | None = None  # the segment that it sent last
        self.records: list[Record] | None = None  # its segment jobs', with timing on

    def enter(self) -> None:
        plan = self.plan
        assert plan is not None
        BufferJob.enter(self)
        self.estimate = plan.expected(0)
        if plan.unbuilt:
            plan.unbuilt = [program for program in plan.unbuilt if program.header is None]
            for program in plan.unbuilt:
                self.depend(self.owner.build(program, self))

    def admit(self) -> bool:
        plan = self.plan
        assert plan is not None
        if not self.admitted:
            if not BufferJob.admit(self):
                return False
            if self.error is None:
                plan.locate()
        elif self.opened.halt is not None:
            self.fail(self.opened.halt)
        elif self.ahead is not None and self.ahead.error is not None:
            self.fail(self.ahead.error)
        if self.error is not None:
            return True
        try:
            segment = plan.segment(self.position)
            if segment.stop == len(plan.steps):
                self.load(plan, segment)
                return True
            self._send_ahead(plan, segment)
        except GpuqError as error:
            self.fail(error.with_traceback(None))
            return True
        return False

    def begun(self) -> bool:
        return self.admitted

    def leave(self) -> None:
        SegmentJob.leave(self)
        self.plan = self.ahead = None

    def gpu_time(self) -> float | None:
        if self.record is None or self.record.gpu < 0:
            return None
        return self.record.gpu + sum([record.gpu for record in self.records or ()])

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
        self.estimate = plan.expected(segment.stop)
        self.follow(job)
        self.flow.push(job)

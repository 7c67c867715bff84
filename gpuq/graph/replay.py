"""The jobs of a replay."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuq._errors import GpuqError
from gpuq.graph.segments import Encoding, Segment, SegmentPlan
from gpuq.graph.stages import Stage
from gpuq.graph.twins import twin
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.sync import Bundle

if TYPE_CHECKING:
    from gpuq.log.record import Record


def new_replay(home: DeviceState, label: str, stages: list[Stage]) -> BaseJob:
    """The job that runs `stages` once."""
    jobs: list[BaseJob] = []
    for stage in stages:
        job: BufferJob
        if stage.standalone:
            job = twin(stage.steps[0].job)
            job.spans, job.accesses = stage.spans, stage.accesses
        else:
            job = ReplayJob(label, stage)
        if stage.outside or stage.named:
            job.after = stage.outside + [jobs[position] for position in stage.named]
        jobs.append(job)
    return (
        jobs[0] if len(stages) == 1 and not stages[0].standalone else ReplayGroup(home, label, jobs)
    )


class SegmentJob(Command):
    """Runs one segment. The replay that sends it ahead holds the buffers."""

    def load(self, segment_plan: SegmentPlan, segment: Segment) -> None:
        assert self.opened is not None
        assert self.flow is not None
        if segment.encoding is None:
            segment.encoding = Encoding(
                self.opened, segment_plan.steps[segment.start : segment.stop]
            )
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
        self.state.barriers += self.encoding.barriers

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
        Command.__init__(self, stage.opened, label, stage.spans, stage.accesses, None)
        self.segment_plan = stage.segment_plan
        self.position = 0  # of the first step that is yet to be sent
        self.segment = self.encoding = None
        self.segment_job: SegmentJob | None = None  # the latest
        self.records: list[Record] | None = None  # its segment jobs', with timing on

    def enter(self) -> None:
        segment_plan = self.segment_plan
        assert segment_plan is not None
        BufferJob.enter(self)
        self.estimate = segment_plan.expected(0)
        if segment_plan.unbuilt:
            segment_plan.unbuilt = [
                program for program in segment_plan.unbuilt if program.header is None
            ]
            for program in segment_plan.unbuilt:
                self.depend(self.engine.workers.build(program, self))

    def admit(self) -> bool:
        segment_plan = self.segment_plan
        assert segment_plan is not None
        assert self.opened is not None
        if not self.admitted:
            if not BufferJob.admit(self):
                return False
            if self.error is None:
                segment_plan.locate()
        elif self.opened.halt is not None:
            self.fail(self.opened.halt)
        elif self.segment_job is not None and self.segment_job.error is not None:
            self.fail(self.segment_job.error)
        if self.error is not None:
            return True
        try:
            segment = segment_plan.segment(self.position)
            if segment.stop == len(segment_plan.steps):
                self.load(segment_plan, segment)
                return True
            self._send_ahead(segment_plan, segment)
        except GpuqError as error:
            self.fail(error.with_traceback(None))
            return True
        return False

    def begun(self) -> bool:
        return self.admitted

    def leave(self) -> None:
        SegmentJob.leave(self)
        self.segment_plan = self.segment_job = None

    @property
    def gpu_time(self) -> float | None:
        if self.record is None or self.record.gpu < 0:
            return None
        return self.record.gpu + sum([record.gpu for record in self.records or ()])

    def _send_ahead(self, segment_plan: SegmentPlan, segment: Segment) -> None:
        assert self.opened is not None
        assert self.flow is not None
        segment_job = SegmentJob(self.opened, self.name, [], (), None)
        segment_job.internal, segment_job.counted = True, False
        segment_job.stream, segment_job.flow, segment_job.level = self.stream, self.flow, self.level
        segment_job.load(segment_plan, segment)
        segment_job.after = None if self.segment_job is None else [self.segment_job]
        self.engine.register(segment_job)
        if self.engine.tracer is not None:
            self.engine.tracer.begin(segment_job, self)
            assert segment_job.record is not None
            self.records = self.records or []
            self.records.append(segment_job.record)
        self.segment_job, self.position = segment_job, segment.stop
        self.estimate = segment_plan.expected(segment.stop)
        self.follow(segment_job)
        self.flow.push(segment_job)


class ReplayGroup(Bundle):
    """A replay that takes several jobs, or none."""

    def __init__(self, home: DeviceState, label: str, jobs: list[BaseJob]) -> None:
        Bundle.__init__(self, home, label, jobs)
        self.spent: float | None = None

    def describe(self) -> tuple[str, int]:
        return "replay", 0

    def begun(self) -> bool:
        return self.sent or any(step.begun() for step in self.steps)

    def leave(self) -> None:
        if self.record is not None and self.error is None:
            self.spent = sum([step.gpu_time or 0.0 for step in self.steps])
        Bundle.leave(self)

    @property
    def gpu_time(self) -> float | None:
        return self.spent

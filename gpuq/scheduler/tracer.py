"""Keeps a record for each job, when timing or the log is on."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from time import perf_counter

from gpuq._errors import DependencyError, JobCancelledError
from gpuq.device import commands
from gpuq.log.record import Record
from gpuq.log.schema import CANCELLED, FAILED
from gpuq.log.writer import LogWriter
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.batch import Batch
from gpuq.scheduler.core.errors import first_cause
from gpuq.scheduler.core.fairness import PRIORITIES
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.timing import BatchTimer


class Tracer:
    def __init__(self, log_writer: LogWriter | None) -> None:
        self.log_writer = log_writer
        self.batches = 0

    def begin(self, job: BaseJob, cause: BaseJob | None) -> None:
        """Start the record of a user's job, or of an internal one that `cause` needs."""
        kind, nbytes = job.describe()
        if kind is None:
            return
        if cause is None:
            context = None if self.log_writer is None else copy_context()
        else:
            context = None if cause.record is None else cause.record.context
        record = job.record = Record(kind, nbytes, perf_counter(), context)
        if cause is not None and cause.record is not None:
            cause.record.follows(job.id, None)
        owner = job if cause is None else cause
        assert owner.stream is not None
        record.job, record.device, record.stream = job.id, job.device.index, owner.stream.id
        record.priority = PRIORITIES[1 if owner.scope is None else owner.scope.priority]

    def end(self, job: BaseJob) -> None:
        record = job.record
        assert record is not None
        now = perf_counter()
        if not record.started_at:
            if job.error is None:  # a marker, or a transfer of nothing
                record.submitted_at = now
                record.ran(now, now)
            else:
                record.turn += record.lapse(now)
        record.done_at, record.ahead = max(now, record.ended_at), None
        if self.log_writer is None:
            return
        record.name = job.name
        if job.error is not None:
            record.event = CANCELLED if isinstance(job.error, JobCancelledError) else FAILED
            record.error, record.nbytes = _text(job.error), 0
            if isinstance(job.error, DependencyError):
                record.cause = _text(first_cause(job.error))
        self.log_writer.add(record)


class JobTimer(BatchTimer):
    """Puts a timestamp after every job of a batch, and fills in their records.

    `labels` says whether the device can show the jobs' names to a debugger.
    """

    def __init__(self, timed: bool, tracer: Tracer, queue: str, labels: bool) -> None:
        BatchTimer.__init__(self, timed)
        self.tracer = tracer
        self.queue = queue
        self.labels = labels
        self.label: str | None = None  # the latest in this batch
        self.offset = -1e18  # of the queue's clock from the host's

    def start(self, batch: Batch, parts: list[bytes]) -> None:
        self.tracer.batches += 1
        self.label = None
        batch.timed = running = batch.running()
        for job in running:
            if job.record is not None:
                job.record.batch, job.record.queue = self.tracer.batches, self.queue
                job.record.submitted_at = batch.sent_at
        if self.timed:
            batch.marks = len(running) + 1
            parts.append(commands.MARK)

    def pack(self, job: Command, memory: DeviceMemory, parts: list[bytes]) -> None:
        if self.labels and job.name != self.label:
            self.label = job.name
            parts.append(commands.label(job.name))
        job.pack(memory, parts)
        if self.timed:
            parts.append(commands.MARK)

    def stop(self, batch: Batch, parts: list[bytes]) -> None:
        """The last job's mark is the batch's too."""

    def read(self, batch: Batch, marks: Sequence[int]) -> None:
        began = max(batch.sent_at, self.freed_at)
        BatchTimer.read(self, batch, marks)
        if marks:
            self._locate(batch, marks)
        else:
            self._span(batch, began, self.freed_at)  # all that the host knows

    def abandon(self, batch: Batch) -> None:
        self._span(batch, batch.sent_at, batch.sent_at)

    def _span(self, batch: Batch, began: float, ended: float) -> None:
        for job in batch.timed or ():
            if job.record is not None:
                job.record.ran(began, ended)

    def _locate(self, batch: Batch, marks: Sequence[int]) -> None:
        """Put the queue's timestamps on the host's clock.

        A batch cannot start before it was sent, nor end after it was seen to. The offset is held
        between those bounds, and settles on the first, which is off by the driver's delay whenever
        a batch meets an idle queue: a few microseconds. That follows drift, and needs no extension.
        """
        first = marks[0]
        earliest = batch.sent_at - first * 1e-9
        latest = self.freed_at - marks[len(marks) - 1] * 1e-9
        self.offset = max(earliest, min(self.offset, latest))
        origin = self.offset + first * 1e-9
        for position, job in enumerate(batch.timed or ()):
            if job.record is not None:
                start, end = (marks[position] - first) * 1e-9, (marks[position + 1] - first) * 1e-9
                job.record.gpu = end - start
                job.record.ran(origin + start, origin + end)


def _text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"

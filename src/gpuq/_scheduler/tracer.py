"""Keeps a record for each job, when timing or the log is on."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from time import monotonic
from typing import TYPE_CHECKING

from gpuq._errors import DependencyError, JobCancelledError
from gpuq._log.record import Record
from gpuq._log.schema import CANCELLED, FAILED
from gpuq._scheduler.fairness import PRIORITIES
from gpuq._scheduler.job import Work

if TYPE_CHECKING:
    from gpuq._log.journal import Journal


class Tracer:
    def __init__(self, journal: Journal | None) -> None:
        self.journal = journal
        self.batches = 0

    def begin(self, job: Work, cause: Work | None) -> None:
        """Start the record of a user's job, during its call, or of an errand that `cause` needs."""
        kind, nbytes = job.describe()
        if kind is None:
            return
        if cause is None:
            context = None if self.journal is None else copy_context()
        else:
            context = None if cause.record is None else cause.record.context
        record = job.record = Record(kind, nbytes, monotonic(), context)
        if cause is not None and cause.record is not None:
            cause.record.follows(job.id, None)
        owner = job if cause is None else cause
        assert owner.stream is not None
        record.job, record.device, record.stream = job.id, job.state.index, owner.stream.id
        record.priority = PRIORITIES[1 if owner.scope is None else owner.scope.priority]

    def end(self, job: Work) -> None:
        record = job.record
        assert record is not None
        now = monotonic()
        if not record.started_at:
            if job.error is None:  # a marker, or a transfer of nothing
                record.submitted_at = now
                record.ran(now, now)
            else:
                record.turn += record.lapse(now)
        record.done_at, record.ahead = max(now, record.ended_at), None
        if self.journal is None:
            return
        record.name = job.name
        if job.error is not None:
            record.event = CANCELLED if isinstance(job.error, JobCancelledError) else FAILED
            record.error, record.nbytes = _text(job.error), 0
            if isinstance(job.error, DependencyError):
                record.cause = _text(job.first_cause(job.error))
        self.journal.add(record)


class QueueClock:
    """Places one queue's timestamps on the host's clock.

    A batch cannot start before it was sent, nor end after it was seen to. The offset is held
    between those bounds, and settles on the first, which is off by the driver's few microseconds of
    delay whenever a batch meets an idle queue. That follows drift, and needs no extension.
    """

    def __init__(self) -> None:
        self.offset = -1e18

    def place(self, jobs: list[Work], marks: Sequence[int], sent_at: float, seen_at: float) -> None:
        """`jobs` ran in this order, each between two of `marks`."""
        first = marks[0]
        earliest, latest = sent_at - first * 1e-9, seen_at - marks[len(marks) - 1] * 1e-9
        self.offset = max(earliest, min(self.offset, latest))
        origin = self.offset + first * 1e-9
        for position, job in enumerate(jobs):
            if job.record is not None:
                start, end = (marks[position] - first) * 1e-9, (marks[position + 1] - first) * 1e-9
                job.record.gpu = end - start
                job.record.ran(origin + start, origin + end)


def _text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"

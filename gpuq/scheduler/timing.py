"""Times one queue's batches, for the estimates, the flows' accounts and the jobs' records."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from gpuq.device import commands
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.batch import Batch
from gpuq.scheduler.core.fairness import Flow
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.tracer import Tracer

# Timestamps add 5 µs to a round trip, so a batch expected to take less than this goes without.
_UNTIMED_SECONDS = 20e-6
# Up to here, one whose estimates have settled is timed only once in so many. The number is prime,
# so that each step of a repeating pattern gets its turn.
_SAMPLED_SECONDS = 500e-6
_SAMPLE = 7
# The host's clock then gives an upper bound. If that is this far over, the next batch is timed
# after all. Past the second figure, more than a busy loop explains, the bound itself is believed.
_DOUBT_SECONDS = 200e-6
_BELIEF_SECONDS = 0.01


class BatchTimer:
    """Learns from how long batches take. `timed` says whether the queue has timestamps."""

    def __init__(self, timed: bool) -> None:
        self.timed = timed
        self.doubt = False
        self.freed_at = 0.0  # when the last batch was seen to be done

    def read(self, batch: Batch, marks: Sequence[int]) -> float:
        """Share a finished batch's time among its jobs, in proportion to what was expected.

        Returns that time, as well as it is known.
        """
        now = perf_counter()
        seconds, self.freed_at = now - max(batch.sent_at, self.freed_at), now
        if marks:
            seconds = (marks[len(marks) - 1] - marks[0]) * 1e-9
        elif self.timed and seconds < _BELIEF_SECONDS:
            self.doubt = self.doubt or seconds > batch.charged + _DOUBT_SECONDS
            return min(seconds, batch.charged)
        ratio = seconds / batch.charged
        for job in batch.jobs:
            if job.charged:
                flow: Flow | None = job.flow
                assert flow is not None
                flow.correct(job.charged * (ratio - 1))
                job.spent += job.charged * (ratio - 1)
                job.estimate.learn(job.charged * ratio, batch.id)
        return seconds


class DeviceTimer(BatchTimer):
    """Puts a timestamp at each end of some batches, and of every job that has a record.

    `labels` says whether the device can show the jobs' names to a debugger.
    """

    def __init__(self, timed: bool, tracer: Tracer, queue: str, labels: bool) -> None:
        BatchTimer.__init__(self, timed)
        self.tracer = tracer
        self.queue = queue
        self.labels = labels
        self.skipped = 0
        self.label: str | None = None  # the latest in this batch
        self.marked = False  # whether no job has been packed since its last timestamp
        self.offset = -1e18  # of the queue's clock from the host's

    def start(self, batch: Batch, parts: list[bytes]) -> None:
        """Called before the batch's first job is packed."""
        self.label, self.marked = None, False
        if batch.records is not None:
            self.tracer.batches += 1
        if self.timed and (batch.records is not None or self.doubt or self._due(batch)):
            self.doubt, self.skipped = False, 0
            self._mark(batch, parts)

    def pack(self, batch: Batch, job: Command, memory: DeviceMemory, parts: list[bytes]) -> None:
        if self.labels and job.name != self.label:
            self.label = job.name
            parts.append(commands.label(job.name))
        record = job.record
        if record is not None:
            self._mark(batch, parts)
        job.pack(memory, parts)
        self.marked = False
        if record is not None:
            assert batch.records is not None
            self._mark(batch, parts)
            record.batch, record.queue = self.tracer.batches, self.queue
            record.submitted_at, record.mark = batch.sent_at, batch.marks - 1
            batch.records.append(record)

    def stop(self, batch: Batch, parts: list[bytes]) -> None:
        if batch.marks:
            self._mark(batch, parts)

    def read(self, batch: Batch, marks: Sequence[int]) -> float:
        began = max(batch.sent_at, self.freed_at)
        seconds = BatchTimer.read(self, batch, marks)
        if batch.records is not None and marks:
            self._locate(batch, marks)
        elif batch.records is not None:
            self._span(batch, began, self.freed_at)  # all that the host knows
        return seconds

    def abandon(self, batch: Batch) -> None:
        """The batch was sent, but its device was lost."""
        self._span(batch, batch.sent_at, batch.sent_at)

    def _due(self, batch: Batch) -> bool:
        if batch.budget < _UNTIMED_SECONDS:
            return False
        self.skipped += 1
        settled = batch.budget < _SAMPLED_SECONDS and batch.budget < 1.5 * batch.charged
        return not settled or self.skipped >= _SAMPLE

    def _mark(self, batch: Batch, parts: list[bytes]) -> None:
        if self.timed and not self.marked:
            parts.append(commands.MARK)
            batch.marks += 1
            self.marked = True

    def _span(self, batch: Batch, began: float, ended: float) -> None:
        for record in batch.records or ():
            record.ran(began, ended)

    def _locate(self, batch: Batch, marks: Sequence[int]) -> None:
        """Put the queue's timestamps on the host's clock.

        A batch cannot start before it was sent, nor end after it was seen to. The offset is held
        between those bounds, and settles on the first, which is off by the driver's delay whenever
        a batch meets an idle queue: a few microseconds. That follows drift, and needs no extension.
        """
        assert batch.records is not None
        first = marks[0]
        earliest = batch.sent_at - first * 1e-9
        latest = self.freed_at - marks[len(marks) - 1] * 1e-9
        self.offset = max(earliest, min(self.offset, latest))
        origin = self.offset + first * 1e-9
        for record in batch.records:
            start, end = (
                (marks[record.mark - 1] - first) * 1e-9,
                (marks[record.mark] - first) * 1e-9,
            )
            record.gpu = end - start
            record.ran(origin + start, origin + end)

"""Times one queue's batches, to correct the estimates and the flows' accounts."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from gpuq.device import commands
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.batch import Batch
from gpuq.scheduler.core.fairness import Flow
from gpuq.scheduler.jobs.commands import Command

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
    """Puts a timestamp at each end of a batch. `timed` says whether the queue has any."""

    def __init__(self, timed: bool) -> None:
        self.timed = timed
        self.doubt = False
        self.skipped = 0
        self.freed_at = 0.0  # when the last batch was seen to be done

    def start(self, batch: Batch, parts: list[bytes]) -> None:
        """Called before the batch's first job is packed. Sets how many marks it will hold."""
        if self.timed and (self.doubt or self._due(batch)):
            batch.marks, self.doubt, self.skipped = 2, False, 0
            parts.append(commands.MARK)

    def pack(self, job: Command, memory: DeviceMemory, parts: list[bytes]) -> None:
        job.pack(memory, parts)

    def stop(self, batch: Batch, parts: list[bytes]) -> None:
        if batch.marks:
            parts.append(commands.MARK)

    def read(self, batch: Batch, marks: Sequence[int]) -> None:
        """Share a finished batch's time among its jobs, in proportion to what was expected."""
        now = perf_counter()
        seconds, self.freed_at = now - max(batch.sent_at, self.freed_at), now
        if marks:
            seconds = (marks[len(marks) - 1] - marks[0]) * 1e-9
        elif self.timed and seconds < _BELIEF_SECONDS:
            self.doubt = self.doubt or seconds > batch.charged + _DOUBT_SECONDS
            return
        ratio = seconds / batch.charged
        for job in batch.jobs:
            if job.charged:
                flow: Flow | None = job.flow
                assert flow is not None
                flow.correct(job.charged * (ratio - 1))
                job.spent += job.charged * (ratio - 1)
                job.estimate.learn(job.charged * ratio, batch.id)

    def abandon(self, batch: Batch) -> None:
        """The batch was sent, but its device was lost."""

    def _due(self, batch: Batch) -> bool:
        if batch.budget < _UNTIMED_SECONDS:
            return False
        self.skipped += 1
        settled = batch.budget < _SAMPLED_SECONDS and batch.budget < 1.5 * batch.charged
        return not settled or self.skipped >= _SAMPLE

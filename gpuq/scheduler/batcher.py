"""Turns the ready jobs of one hardware queue into batches, and sees them through."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from gpuq._errors import DeviceLostError, GpuqError
from gpuq.device import commands
from gpuq.device.queue import Queue
from gpuq.scheduler.batch import Batch
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.errors import JOB_ERRORS, to_keep
from gpuq.scheduler.core.estimates import BATCH_SECONDS
from gpuq.scheduler.core.fairness import FairQueue
from gpuq.scheduler.timing import BatchTimer

_BATCH_SECONDS = BATCH_SECONDS
# Sent work cannot be overtaken or cancelled, so only this much of it is kept in flight: enough to
# cover the time that the host takes to notice a completion.
_LEAST_WINDOW = 1.5 * BATCH_SECONDS
# Busy Python can keep the poller from the GIL for 5 ms at a time. The window widens up to this
# while the queue keeps running dry with jobs ready.
_WIDEST_WINDOW = 0.012
_MOST_IN_FLIGHT = 8


class Batcher:
    """Batches leave `flight` in the order that they were made, the failed and the empty too.

    So when a job retires, so has every job that was sent before it on this queue, and a follower
    elsewhere may rely on that.
    """

    def __init__(
        self,
        opened: OpenDevice,
        queue: Queue,
        fair_queue: FairQueue,
        timer: BatchTimer,
        most_jobs: int,
    ) -> None:
        self.opened = opened
        self.queue = queue
        self.fair_queue = fair_queue
        self.timer = timer
        self.most_jobs = most_jobs
        # A cap of one job is for finding a guilty kernel, which must then be alone on its queue.
        self.most_batches = _MOST_IN_FLIGHT if most_jobs > 1 else 1
        self.flight: list[Batch] = []
        self.budget = 0.0  # of all in flight
        self.window = _LEAST_WINDOW
        self.tick = 0
        self.level = 0  # levels only rise, so those below this belong to earlier batches
        self.serial = 0
        self.unified = opened.device.info.unified_memory

    def backlog(self) -> bool:
        return len(self.fair_queue.heap) > 0

    def send(self) -> bool:
        """Send what the window allows. Returns whether any job was looked at."""
        progress = False
        while (
            self.fair_queue.heap
            and self.budget < self.window
            and len(self.flight) < self.most_batches
        ):
            progress = True
            batch = self._gather()
            if batch.jobs:
                self._submit(batch)
        return progress

    def collect(self) -> list[Batch] | None:
        """Take the batches that have run out of flight."""
        if not self.flight:
            return None
        completed = self._completed()
        count = 0
        for batch in self.flight:
            if batch.tick > completed:
                break
            count += 1
        if not count:
            return None
        done = self.flight[:count]
        del self.flight[:count]
        if not self.flight and self.backlog():
            self.window = min(1.25 * self.window, _WIDEST_WINDOW)
        else:
            self.window = max(0.95 * self.window, _LEAST_WINDOW)
        for batch in done:
            self.budget = self.budget - batch.budget if self.flight else 0.0
            self._close(batch)
        return done

    def finished(self) -> bool:
        """Whether `collect` would find anything."""
        if not self.flight:
            return False
        oldest = self.flight[0]
        return oldest.tick <= self._completed()

    def _completed(self) -> int:
        if self.opened.memory.lost is None:
            try:
                return self.queue.completed()
            except GpuqError as error:  # a device that cannot say is as good as lost
                self.opened.lose(error)
        return self.tick

    def _gather(self) -> Batch:
        self.serial += 1
        batch = Batch(self.serial)
        top = self.level
        while len(batch.jobs) < self.most_jobs:
            flow = self.fair_queue.turn()
            if flow is None:
                break
            job = flow.first()
            if job.flow is not flow:  # promoted since
                flow.pop()
                continue
            if (
                batch.jobs
                and job.error is None
                and batch.budget + job.estimate.budget > _BATCH_SECONDS
            ):
                break
            flow.pop()
            if not job.take_turn():
                continue
            batch.add(job)
            self.fair_queue.charge(flow, job.charged)
            job.level = max(job.level, self.level)
            top = max(top, job.level)
            job.release_followers()
        self.fair_queue.end_turn()
        self.level = top + 1
        return batch

    def _submit(self, batch: Batch) -> None:
        batch.sent_at = perf_counter()
        batch.tick = self.tick
        self.flight.append(batch)
        self.budget += batch.budget
        if not batch.charged or self.opened.memory.lost is not None:
            return
        try:
            packed = self._pack(batch)
            batch.submission = submission = self.queue.submit(packed, batch.marks)
        except DeviceLostError as error:
            self.opened.lose(error)
        except JOB_ERRORS as error:
            self._fail(batch, to_keep(error, "Sending its batch"))
        else:
            batch.tick = self.tick = submission.tick
            self.opened.device.batches += 1

    def _pack(self, batch: Batch) -> bytes:
        """Its commands, level by level, with one barrier between levels."""
        batch.sort()
        barrier = commands.BARRIER_ALL if batch.transfers else commands.BARRIER_COMPUTE
        # Work that the host has seen finish needs no barrier: submitting makes its writes visible.
        parts = [commands.BARRIER_ALL] if len(self.flight) > 1 else []
        self.timer.start(batch, parts)
        level = -1
        for job in batch.jobs:
            if job.error is None:
                if job.level != level and level >= 0:
                    parts.append(barrier)
                    self.opened.device.barriers += 1
                level = job.level
                self.timer.pack(job, self.opened.memory, parts)
        self.timer.stop(batch, parts)
        # An application that shares the queue may have mapped the buffers that it lent.
        if batch.staged or self.unified or self.queue.relay is not None:
            parts.append(commands.BARRIER_END)
        return b"".join(parts)

    def _close(self, batch: Batch) -> None:
        """Give the queue back what a finished batch held, and learn from its time."""
        marks: Sequence[int] = ()
        if batch.submission is not None and self.opened.memory.lost is None:
            try:
                marks = self.queue.release(batch.submission)
            except DeviceLostError as error:
                self.opened.lose(error)
            except JOB_ERRORS:
                pass  # the host's clock will do
        if self.opened.memory.lost is not None:
            if batch.submission is not None:
                self.timer.abandon(batch)
            self._fail(batch, self.opened.memory.lost)
        elif batch.submission is not None:
            self.timer.read(batch, marks)

    def _fail(self, batch: Batch, error: BaseException) -> None:
        for job in batch.jobs:
            job.fail(error)

"""Turns the ready jobs of one hardware queue into batches, and sees them through."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING

from gpuq._device import commands
from gpuq._errors import DeviceLostError, GpuqError
from gpuq._scheduler.commands import Command
from gpuq._scheduler.estimates import BATCH_SECONDS
from gpuq._scheduler.fairness import Lane, Rota
from gpuq._scheduler.job import Work
from gpuq._scheduler.port import Port
from gpuq._scheduler.tracer import QueueClock, Tracer

if TYPE_CHECKING:
    from gpuq._device import Queue, Submission

_BATCH_SECONDS = BATCH_SECONDS
# Sent work cannot be overtaken or cancelled, so only this much of it is kept in flight: enough to
# cover the time that the host takes to notice a completion.
_LEAST_WINDOW = 1.5 * BATCH_SECONDS
# Busy Python can keep the poller from the GIL for 5 ms at a time. The window widens up to this
# while the queue keeps running dry with jobs ready.
_WIDEST_WINDOW = 0.012
_MOST_IN_FLIGHT = 8
# Timestamps add 5 µs to a round trip, so a batch expected to take less than this goes without.
_UNTIMED_SECONDS = 20e-6
# The host's clock then gives an upper bound. Past the first of these, the next batch is timed after
# all. Past the second, more than a busy loop explains, the bound itself is believed.
_DOUBT_SECONDS = 200e-6
_BELIEF_SECONDS = 0.01
_by_level = attrgetter("level")


class Batch:
    def __init__(self, id: int) -> None:
        self.id = id
        self.jobs: list[Command] = []
        self.budget = 0.0  # seconds
        self.charged = 0.0
        self.transfers = False
        self.marks = 0
        self.submission: Submission | None = None  # None if there was nothing to run
        self.tick = 0
        self.sent_at = 0.0
        self.reported = False  # as suspiciously slow


class Batcher:
    """Batches leave `flight` in the order that they were made, the failed and the empty too.

    So when a job retires, so has every job that was sent before it on this queue, and a follower
    elsewhere may rely on that.
    """

    def __init__(self, port: Port, queue: Queue, rota: Rota, most_jobs: int) -> None:
        self.port = port
        self.queue = queue
        self.rota = rota
        self.name = f"compute {port.rotas.index(rota)}"
        self.tracer: Tracer | None = port.device.engine.tracer
        self.clock = QueueClock()
        self.most_jobs = most_jobs
        # A cap of one job is for finding a guilty kernel, which must then be alone on its queue.
        self.most_batches = _MOST_IN_FLIGHT if most_jobs > 1 else 1
        self.flight: list[Batch] = []
        self.budget = 0.0  # of all in flight
        self.window = _LEAST_WINDOW
        self.tick = 0
        self.level = 0  # levels only rise, so those below this belong to earlier batches
        self.serial = 0
        self.freed_at = 0.0  # when the last batch was seen to be done
        self.unified = port.device.info.unified_memory
        self.timed = queue.timed
        self.doubt = False

    def backlog(self) -> bool:
        return len(self.rota.heap) > 0

    def send(self) -> bool:
        """Send what the window allows. Returns whether any job was looked at."""
        progress = False
        while self.rota.heap and self.budget < self.window and len(self.flight) < self.most_batches:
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
            self._measure(batch)
        return done

    def finished(self) -> bool:
        """Whether `collect` would find anything."""
        if not self.flight:
            return False
        oldest = self.flight[0]
        return oldest.tick <= self._completed()

    def _completed(self) -> int:
        if self.port.place.lost is None:
            try:
                return self.queue.completed()
            except GpuqError as error:  # a device that cannot say is as good as lost
                self.port.lose(error)
        return self.tick

    def _gather(self) -> Batch:
        self.serial += 1
        batch = Batch(self.serial)
        top = self.level
        while len(batch.jobs) < self.most_jobs:
            lane = self.rota.turn()
            if lane is None:
                break
            job = lane.first()
            if job.lane is not lane:  # promoted since
                lane.pop()
                continue
            assert job.estimate is not None
            if (
                batch.jobs
                and job.error is None
                and batch.budget + job.estimate.budget > _BATCH_SECONDS
            ):
                break
            lane.pop()
            if not job.take_turn():
                continue
            if job.error is None:
                job.charged = job.estimate.seconds
                batch.budget += job.estimate.budget
                batch.charged += job.charged
                batch.transfers = batch.transfers or job.transfers
                self.rota.charge(lane, job.charged)
            job.level = max(job.level, self.level)
            top = max(top, job.level)
            batch.jobs.append(job)
            job.release_followers()
        self.rota.end_turn()
        self.level = top + 1
        return batch

    def _submit(self, batch: Batch) -> None:
        batch.sent_at = monotonic()
        batch.tick = self.tick
        self.flight.append(batch)
        self.budget += batch.budget
        if not batch.charged or self.port.place.lost is not None:
            return
        if self.tracer is not None:
            self._note_sending(batch)
        elif self.timed and (self.doubt or batch.budget >= _UNTIMED_SECONDS):
            batch.marks, self.doubt = 2, False
        packed = self._pack(batch)
        try:
            batch.submission = submission = self.queue.submit(packed, batch.marks)
        except DeviceLostError as error:
            self.port.lose(error)
        except GpuqError as error:
            self._fail(batch, error)
        else:
            batch.tick = self.tick = submission.tick
            self.port.device.batches += 1

    def _note_sending(self, batch: Batch) -> None:
        assert self.tracer is not None
        self.tracer.batches += 1
        running = [job for job in batch.jobs if job.error is None]
        batch.marks = len(running) + 1 if self.timed else 0
        for job in running:
            if job.record is not None:
                job.record.batch, job.record.queue = self.tracer.batches, self.name
                job.record.submitted_at = batch.sent_at

    def _pack(self, batch: Batch) -> bytes:
        level = 0
        for job in batch.jobs:
            if job.level < level:
                batch.jobs.sort(key=_by_level)
                break
            level = job.level
        barrier = commands.BARRIER_ALL if batch.transfers else commands.BARRIER_COMPUTE
        # Work that the host has seen finish needs no barrier: submitting makes its writes visible.
        parts = [commands.BARRIER_ALL] if len(self.flight) > 1 else []
        if batch.marks:
            parts.append(commands.MARK)
        # An application may have mapped the buffers that it lent.
        level, shown, name = -1, self.unified or self.queue.relay is not None, None
        for job in batch.jobs:
            if job.error is None:
                if job.level != level and level >= 0:
                    parts.append(barrier)
                    self.port.device.barriers += 1
                level, shown = job.level, shown or job.arrays is not None
                if self.tracer is not None and job.name != name and self.port.logical.labels:
                    name = job.name
                    parts.append(commands.label(name))
                job.pack(self.port.place, parts)
                if batch.marks and self.tracer is not None:
                    parts.append(commands.MARK)
        if batch.marks and self.tracer is None:
            parts.append(commands.MARK)
        if shown:  # the host will touch what it wrote
            parts.append(commands.BARRIER_END)
        return b"".join(parts)

    def _measure(self, batch: Batch) -> None:
        """Share the batch's time among its jobs, in proportion to what was expected of each."""
        marks: Sequence[int] = ()
        if batch.submission is not None and self.port.place.lost is None:
            try:
                marks = self.queue.release(batch.submission)
            except DeviceLostError as error:
                self.port.lose(error)
            except GpuqError:
                pass  # the host's clock will do
        if self.port.place.lost is not None:
            self._fail(batch, self.port.place.lost)
            return
        if batch.submission is None:
            return
        now = monotonic()
        seconds, self.freed_at = now - max(batch.sent_at, self.freed_at), now
        if self.tracer is not None:
            self._note_running(batch, marks, now - seconds, now)
        if marks:
            seconds = (marks[len(marks) - 1] - marks[0]) * 1e-9
        elif self.timed and seconds < _BELIEF_SECONDS:
            self.doubt = self.doubt or seconds > _DOUBT_SECONDS
            return
        ratio = seconds / batch.charged
        for job in batch.jobs:
            if job.charged:
                assert job.estimate is not None
                lane: Lane | None = job.lane
                assert lane is not None
                lane.charge(job.charged * (ratio - 1))
                job.estimate.learn(job.charged * ratio, batch.id)

    def _note_running(self, batch: Batch, marks: Sequence[int], began: float, now: float) -> None:
        running: list[Work] = [job for job in batch.jobs if job.error is None]
        if marks:
            self.clock.place(running, marks, batch.sent_at, now)
            return
        for each in running:  # all that the host knows
            if each.record is not None:
                each.record.ran(began, now)

    def _fail(self, batch: Batch, error: BaseException) -> None:
        for job in batch.jobs:
            if job.record is not None and job.error is None and batch.submission is not None:
                job.record.ran(batch.sent_at, batch.sent_at)  # it was sent, and may have run
            job.fail(error)

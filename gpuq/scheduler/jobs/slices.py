"""A dispatch with a large grid, which is sent in slices of workgroups if it takes long.

What the GPU has been sent can be neither overtaken nor stopped, and a driver resets a GPU that is
too long over one submission.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from time import perf_counter
from typing import Any

from gpuq.device import commands
from gpuq.device.info import DeviceInfo
from gpuq.log.record import Record
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.estimates import BATCH_SECONDS, RAMP, Estimate, unknown
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.dispatch import GeneralDispatchJob

# A grid is left whole unless it fills the device this often, and has this many threads.
_LEAST_WAVES = 4
_LEAST_THREADS = 1 << 16
# A job, or the rest of one, goes whole if it takes up to this many slices' time.
_SLACK = 1.5
# Cores, and the threads that each holds, where the driver does not say.
_USUAL_CORES = {"integrated": (32, 1024), "software": (16, 1)}
_LARGE_GPU = (64, 2048)
_MOST_GROUPS_PER_CORE = 32

Triple = tuple[int, int, int]


def wave_size(info: DeviceInfo, local_threads: int) -> int:
    """The workgroups that fill the device. A slice is a multiple, so that no core idles in it."""
    cores, threads = info.limits.cores, info.limits.threads_per_core
    if not cores:
        cores, threads = _USUAL_CORES.get(info.kind, _LARGE_GPU)
    return cores * min(max(threads // local_threads, 1), _MOST_GROUPS_PER_CORE)


def least_groups(wave: int, local_threads: int) -> int:
    """The smallest grid that is ever sliced."""
    return max(_LEAST_WAVES * wave, -(-_LEAST_THREADS // local_threads))


class SlicedDispatchJob(GeneralDispatchJob):
    """At each of its turns it sends one slice ahead, and follows that. It runs the last itself.

    Each slice is sized by the last that was timed. Short jobs of its own stream go in between, but
    long ones wait for it: taking turns would only make them all end late.
    """

    def __init__(self, *args: Any) -> None:
        GeneralDispatchJob.__init__(self, *args)
        self.divides = True
        self.slice_seconds: float = self.device.monitor.options.slice_seconds or inf
        self.lined_up = self.slicing = False
        self.total = self.estimate  # which learns the time of all the slices
        self.position = self.count = 0  # the workgroups that have been sent, and all of them
        self.pace = 0.0  # seconds for each, or 0 if that is unknown
        self.most = 0  # in one slice, since those that were timed may have been the quick ones
        self.elapsed = 0.0
        self.log: Record | None = None  # its record, while each slice has its own

    def is_long(self, estimate: Estimate) -> bool:
        return estimate.is_unknown() or estimate.seconds > _SLACK * self.slice_seconds

    def admit(self) -> bool:
        if self.slicing:
            if self.opened.halt is not None:
                self.fail(self.opened.halt)
            return self.error is not None or self._next_slice()
        is_sliced = self.error is None and self.divides and self.is_long(self.estimate)
        # One that holds memory must not wait for one that may need it.
        if is_sliced and not self.lined_up and self.pinned is None and not self._line_up():
            return False
        if not GeneralDispatchJob.admit(self):
            return False
        if not is_sliced or self.error is not None:
            return True
        x, y, z = commands.counts(self.launch.groups)
        self.slicing, self.count, self.most = True, x * y * z, self.launch.wave
        self.opened.under_way[self] = None
        self.total = self.estimate
        if not self.total.is_unknown():
            self.pace, self.most = self.total.seconds / self.count, self.count
        self.log, self.record = self.record, None
        return self._next_slice()

    def begun(self) -> bool:
        return self.sent or self.slicing

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        if self.slicing:
            self.pack_slice(memory, parts, self.position, self.count)
        else:
            GeneralDispatchJob.pack(self, memory, parts)

    def pack_slice(self, memory: DeviceMemory, parts: list[bytes], start: int, stop: int) -> None:
        if not start:
            self.pack_loads(memory, parts)
        for base, counts in boxes(commands.counts(self.launch.groups), start, stop):
            parts.append(commands.base(*base))
            self.pack_dispatch(memory, parts, commands.groups(*counts))
        if stop == self.count:
            self.pack_stores(memory, parts)

    def leave(self) -> None:
        assert self.flow is not None
        if self.flow.slicing is self:
            self.flow.slicing = None
        if self.slicing:
            del self.opened.under_way[self]
            self.note(self, self.count - self.position)
            self.record, self.log = self.log, None
            if self.error is None:
                self.total.learn(self.elapsed, -self.id)  # apart from the numbers of batches
                if self.total is not self.launch.estimate:
                    self.launch.estimate.learn(self.elapsed, -self.id)
        GeneralDispatchJob.leave(self)

    def note(self, part: Command, groups: int) -> None:
        """A slice of so many workgroups has retired."""
        if part.error is not None:
            return
        self.elapsed += part.estimate.seconds
        self.pace = part.estimate.seconds / groups
        self.most = max(self.most, int(RAMP * groups))
        if self.log is not None and part.record is not None:
            gpu = max(self.log.gpu, 0.0) + part.record.gpu
            self.log.add_part(part.record)
            self.log.gpu = gpu if part.record.gpu >= 0.0 else -1.0
            self.log.batch = self.log.batch or part.record.batch

    def _line_up(self) -> bool:
        """Returns whether it is the first of its flow's long jobs."""
        assert self.flow is not None
        before, self.flow.slicing, self.lined_up = self.flow.slicing, self, True
        if before is not None and not before.sent:
            self.follow(before)
        return not self.waiting

    def _next_slice(self) -> bool:
        """Returns whether that is the last."""
        assert self.flow is not None
        wave, left = self.launch.wave, self.count - self.position
        groups = wave
        if self.pace:
            fitting = min(self.slice_seconds / self.pace, self.most)
            groups *= max(1, round(fitting / wave))
        last = left < groups + wave or left <= _SLACK * groups
        seconds = self.pace * (left if last else groups)
        # A budget of a whole batch has it go alone, and so be timed.
        self.estimate = Estimate(seconds, max(seconds, BATCH_SECONDS)) if seconds else unknown()
        record = None if self.log is None else Record("dispatch", 0, perf_counter())
        if last:
            self.record = record
            return True
        part = Slice(self, self.position, self.position + groups)
        self.owner.spawn(part, self)
        part.record = record
        self.position += groups
        self.follow(part)
        self.flow.push(part)
        return False


class Slice(Command):
    """The workgroups from `start` up to `stop`. Its `whole` holds the buffers."""

    def __init__(self, whole: SlicedDispatchJob, start: int, stop: int) -> None:
        self.init_command(whole.opened, whole.name, [], (), None)
        self.internal, self.counted = True, False
        self.stream, self.flow, self.level = whole.stream, whole.flow, whole.level
        self.id, self.estimate, self.transfers = whole.id, whole.estimate, whole.transfers
        self.whole, self.mapped = whole, whole.reports
        self.first, self.stop = start, stop

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        self.whole.pack_slice(memory, parts, self.first, self.stop)

    def fail(self, error: BaseException) -> None:
        Command.fail(self, error)
        self.whole.fail(error)

    def leave(self) -> None:
        self.whole.note(self, self.stop - self.first)
        self.record = None
        BufferJob.leave(self)


def boxes(grid: Triple, start: int, stop: int) -> Iterator[tuple[Triple, Triple]]:
    """The workgroups from `start` up to `stop`, x fastest, as at most five bases and counts."""
    width, height, _ = grid
    while start < stop:
        left, row = stop - start, start // width
        x, y, z = start % width, row % height, row // height
        if x or left < width:
            counts = min(left, width - x), 1, 1
        elif y or left < width * height:
            counts = width, min(left // width, height - y), 1
        else:
            counts = width, height, left // (width * height)
        yield (x, y, z), counts
        start += counts[0] * counts[1] * counts[2]

"""What all jobs that go in batches share, and the simplest two: a copy and a fill."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from gpuq.device import commands
from gpuq.memory.borrows import ArrayBorrow, ConstantArray
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.estimates import Estimate
from gpuq.scheduler.core.fairness import HIGH, FairQueue
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.operands import READ, REPLACE, Access, Clones, Operand, Span, Staged

_HIGH = HIGH
_COPIES, _REPLACES = (READ, REPLACE), (REPLACE,)
# A fill that Vulkan cannot do itself starts from about this many staged bytes.
_SEED_BYTES = 4096


def compute_queue(opened: OpenDevice, job: BaseJob, priority: int) -> FairQueue:
    """Urgent jobs have the second queue to themselves. Streams take turns at the others.

    Tenants all use the first, since shares and deadlines hold only within one queue.
    """
    fair_queues = opened.fair_queues
    if len(fair_queues) == 1:
        return fair_queues[0]
    if priority == _HIGH:
        return fair_queues[1]
    if job.policy is not None and job.policy.tenant is not None:
        return fair_queues[0]
    assert job.stream is not None
    position = job.stream.id % (len(fair_queues) - 1)
    return fair_queues[position + 1 if position else 0]


def copy_command(memory: DeviceMemory, source: Operand, target: Operand, nbytes: int) -> bytes:
    origin, goal = source.locate(memory), target.locate(memory)
    return commands.copy(origin[0], origin[1], goal[0], goal[1], nbytes)


class Command(BufferJob):
    def init_command(
        self,
        opened: OpenDevice,
        label: str,
        spans: list[Span],
        accesses: tuple[Access, ...],
        arrays: list[Staged] | None,
    ) -> None:
        self.init_buffer_job(opened, label, spans, accesses)
        self.arrays = arrays
        self.estimate: Estimate  # which each kind sets
        self.charged = 0.0  # the seconds that its flow has paid for it
        self.transfers = True  # whether it needs barriers that cover the transfer stage
        self.mapped = arrays is not None  # whether the host may read what it writes
        self.reports = False  # whether it has kernels that may have something to tell

    def fair_queue(self, priority: int) -> FairQueue | None:
        return compute_queue(self.opened, self, priority)

    def duration(self) -> float:
        return self.estimate.seconds

    def reserve(self) -> None:
        if self.arrays is not None:
            if self.opened.memory.lost is not None:
                return  # its staging memory may be gone, and the job will fail in its turn
            for staged in self.arrays:
                staged.reserve(self.opened.memory)
                assert staged.slot is not None
                self.staged += staged.slot.size_class.size

    def snapshot(self) -> None:
        for staged in self.arrays or ():
            staged.snapshot()

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        """Append its commands. Its buffers are pinned in `memory` by now."""
        raise NotImplementedError

    def packs_as_is(self) -> bool:
        """Whether it can be packed with nothing reserved or made for it."""
        return self.arrays is None

    def gather(self, found: list[Any]) -> None:
        """It has run, and it `reports`. Append a `Found` for each report that is not empty."""

    def resume(self) -> bool:
        """It was in a batch that has run, but is not yet `sent`. Returns whether it is finished."""
        raise NotImplementedError

    def release(self) -> None:
        if self.arrays is not None:
            ran = self.sent and self.error is None
            for staged in self.arrays:
                if ran and staged.borrow is not None:
                    self.device.bytes_downloaded += staged.borrow.nbytes
                if ran and staged.loads:
                    self.device.bytes_uploaded += staged.nbytes
                staged.release(self.opened.memory, ran)
            self.arrays = None


class CopyJob(Command):
    """Copies within one device, or from a small array."""

    def __init__(self, opened: OpenDevice, label: str, source: Span | Staged, target: Span) -> None:
        if isinstance(source, Span):
            self.init_copy(opened, label, [source, target], _COPIES, None, source, target)
        else:
            self.init_copy(opened, label, [target], _REPLACES, [source], source, target)

    def init_copy(
        self,
        opened: OpenDevice,
        label: str,
        spans: list[Span],
        accesses: tuple[Access, ...],
        arrays: list[Staged] | None,
        source: Operand | None,
        target: Operand,
    ) -> None:
        self.init_command(opened, label, spans, accesses, arrays)
        self.source: Any = source  # these two until it retires
        self.target: Any = target
        span = spans[0]
        self.nbytes = span.hi - span.lo
        self.estimate = opened.copy_estimates.of_copy(self.nbytes)

    def describe(self) -> tuple[str, int]:
        return "upload" if isinstance(self.source, Staged) else "copy", self.nbytes

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        if self.nbytes:
            parts.append(copy_command(memory, self.source, self.target, self.nbytes))

    def leave(self) -> None:
        BufferJob.leave(self)
        self.source = self.target = None

    def clone(self, clones: Clones) -> CopyJob:
        return CopyJob(
            self.opened, self.label, self.source.clone(clones), self.target.clone(clones)
        )


class FillJob(CopyJob):
    """Repeats a pattern over its span.

    Vulkan fills only whole aligned words with one word. Anything else starts from `source`, a
    staged run of the pattern, and doubles what is already there.
    """

    def __init__(self, opened: OpenDevice, label: str, pattern: bytes, target: Span) -> None:
        nbytes, word = target.hi - target.lo, (pattern * 4)[:4]
        self.pattern = pattern
        self.word = int.from_bytes(word, sys.byteorder)
        if not (target.lo | nbytes) % 4 and pattern * 4 == word * len(pattern):
            self.init_copy(opened, label, [target], _REPLACES, None, None, target)
            return
        seed = (pattern * max(1, _SEED_BYTES // len(pattern)))[:nbytes]
        array = np.frombuffer(seed, np.uint8).view(ConstantArray)
        staged = Staged(ArrayBorrow(array, False, label, None), len(seed), True)
        self.init_copy(opened, label, [target], _REPLACES, [staged], staged, target)

    def describe(self) -> tuple[str, int]:
        return "fill", 0

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        if not self.nbytes:
            return
        buffer, offset = self.target.locate(memory)
        if not isinstance(self.source, Staged):
            parts.append(commands.fill(buffer, offset, self.nbytes, self.word))
            return
        done = self.source.nbytes
        parts.append(copy_command(memory, self.source, self.target, done))
        while done < self.nbytes:
            length = min(done, self.nbytes - done)
            parts.append(commands.BARRIER_ALL)
            parts.append(commands.copy(buffer, offset, buffer, offset + done, length))
            done += length

    def clone(self, clones: Clones) -> FillJob:
        return FillJob(self.opened, self.label, self.pattern, self.target.clone(clones))

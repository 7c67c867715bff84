"""The jobs that run on a compute queue, in batches."""

from __future__ import annotations

from gpuq.device import commands
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.device import OpenDevice, Program
from gpuq.scheduler.core.estimates import Estimate
from gpuq.scheduler.core.fairness import HIGH, FairQueue
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.operands import Access, Operand, Span, Staged

_HIGH = HIGH


class Command(BufferJob):
    def __init__(
        self,
        opened: OpenDevice,
        label: str,
        spans: list[Span],
        accesses: tuple[Access, ...],
        arrays: list[Staged] | None,
    ) -> None:
        self.init_buffer_job(opened, label, spans, accesses)
        self.arrays = arrays
        self.estimate: Estimate | None = None  # set by the time that it enters
        self.charged = 0.0  # the seconds that its flow has paid for it
        self.transfers = True  # whether it needs barriers that cover the transfer stage

    def fair_queue(self, priority: int) -> FairQueue:
        """Urgent jobs have the second queue to themselves. Streams take turns at the others."""
        assert self.opened is not None
        assert self.stream is not None
        fair_queues = self.opened.fair_queues
        if len(fair_queues) == 1:
            return fair_queues[0]
        if priority == _HIGH:
            return fair_queues[1]
        position = self.stream.id % (len(fair_queues) - 1)
        return fair_queues[position + 1 if position else 0]

    def reserve(self) -> None:
        BufferJob.reserve(self)
        if self.arrays is not None:
            assert self.opened is not None
            if self.opened.memory.lost is not None:
                return  # its staging memory may be gone, and the job will fail in its turn
            for staged in self.arrays:
                staged.reserve(self.opened.memory)
                assert staged.slot is not None
                self.staged += staged.slot.size_class.size

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        """Append its commands. Its buffers are pinned in `memory` by now."""
        raise NotImplementedError

    def release(self) -> None:
        if self.arrays is not None:
            assert self.opened is not None
            ran = self.sent and self.error is None
            for staged in self.arrays:
                if ran and staged.borrow is not None:
                    self.state.bytes_downloaded += staged.borrow.nbytes
                if ran and staged.loads:
                    self.state.bytes_uploaded += staged.nbytes
                staged.release(self.opened.memory, ran)
            self.arrays = None


class Launch:
    """All of a dispatch but its buffers. It never changes, so a run of like calls shares one."""

    def __init__(self, program: Program, groups: bytes, push: bytes, size_class: int) -> None:
        self.program = program
        self.groups = groups
        self.push = push
        self.estimate = program.estimates.of(size_class)


class DispatchJob(Command):
    def bind(self, launch: Launch, bound: list[Operand]) -> None:
        self.transfers = False
        self.launch: Launch | None = launch
        self.bound: list[Operand] | None = bound
        self.estimate = launch.estimate

    def describe(self) -> tuple[str, int]:
        return "dispatch", sum([each.nbytes for each in self.arrays]) if self.arrays else 0

    def enter(self) -> None:
        assert self.launch is not None
        BufferJob.enter(self)
        if self.launch.program.header is None:
            self.depend(self.engine.workers.build(self.launch.program, self))

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        launch = self.launch
        assert launch is not None
        assert launch.program.header is not None
        assert self.bound is not None
        parts.append(launch.program.header)
        parts.append(launch.groups)
        for operand in self.bound:
            parts.append(operand.descriptor(memory))
        parts.append(launch.push)

    def leave(self) -> None:
        BufferJob.leave(self)
        self.launch = self.bound = None


class CopyJob(Command):
    """Copies within one device, or between it and a small array."""

    def bind(self, source: Operand | None, target: Operand, nbytes: int) -> None:
        self.source: Operand | None = source
        self.target: Operand | None = target
        self.nbytes = nbytes

    def describe(self) -> tuple[str, int]:
        if isinstance(self.source, Staged):
            return "upload", self.nbytes
        return "download" if isinstance(self.target, Staged) else "copy", self.nbytes

    def enter(self) -> None:
        assert self.opened is not None
        BufferJob.enter(self)
        self.estimate = self.opened.copy_estimates.of_copy(self.nbytes)

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        assert self.source is not None
        assert self.target is not None
        if self.nbytes:
            source, target = self.source.locate(memory), self.target.locate(memory)
            parts.append(commands.copy(source[0], source[1], target[0], target[1], self.nbytes))

    def leave(self) -> None:
        BufferJob.leave(self)
        self.source = self.target = None


class FillJob(CopyJob):
    """Repeats a pattern over its span.

    Vulkan fills only whole aligned words with one word. Anything else starts from `source`, a
    staged run of the pattern, and doubles what is already there.
    """

    def describe(self) -> tuple[str, int]:
        return "fill", 0

    def repeat(self, word: int) -> None:
        self.word = word

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        assert self.target is not None
        if not self.nbytes:
            return
        buffer, offset = self.target.locate(memory)
        if not isinstance(self.source, Staged):
            parts.append(commands.fill(buffer, offset, self.nbytes, self.word))
            return
        done = self.source.nbytes
        parts.append(commands.copy(*self.source.locate(memory), buffer, offset, done))
        while done < self.nbytes:
            length = min(done, self.nbytes - done)
            parts.append(commands.BARRIER_ALL)
            parts.append(commands.copy(buffer, offset, buffer, offset + done, length))
            done += length

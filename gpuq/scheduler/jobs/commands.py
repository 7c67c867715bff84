"""The jobs that run on a compute queue, in batches."""

from __future__ import annotations

from gpuq.device import commands
from gpuq.memory.storage import Place
from gpuq.scheduler.core.device import Port, Program
from gpuq.scheduler.core.estimates import Estimate
from gpuq.scheduler.core.fairness import HIGH, Rota
from gpuq.scheduler.jobs.buffer_job import DataJob
from gpuq.scheduler.jobs.operands import Access, Operand, Span, Staged

_HIGH = HIGH


class Command(DataJob):
    def __init__(
        self,
        port: Port,
        label: str,
        spans: list[Span],
        accesses: tuple[Access, ...],
        arrays: list[Staged] | None,
    ) -> None:
        self.init_data(port, label, spans, accesses)
        self.arrays = arrays
        self.estimate: Estimate | None = None  # set by the time that it enters
        self.charged = 0.0  # the seconds that its lane has paid for it
        self.transfers = True  # whether it needs barriers that cover the transfer stage

    def rota(self, priority: int) -> Rota:
        """Urgent jobs have the second queue to themselves. Streams take turns at the others."""
        assert self.port is not None
        assert self.stream is not None
        rotas = self.port.rotas
        if len(rotas) == 1:
            return rotas[0]
        if priority == _HIGH:
            return rotas[1]
        position = self.stream.id % (len(rotas) - 1)
        return rotas[position + 1 if position else 0]

    def reserve(self) -> None:
        DataJob.reserve(self)
        if self.arrays is not None:
            assert self.port is not None
            if self.port.place.lost is not None:
                return  # its staging memory may be gone, and the job will fail in its turn
            for staged in self.arrays:
                staged.reserve(self.port.place)
                assert staged.slot is not None
                self.staged += staged.slot.shelf.size

    def pack(self, place: Place, parts: list[bytes]) -> None:
        """Append its commands. Its buffers are pinned in `place` by now."""
        raise NotImplementedError

    def release(self) -> None:
        if self.arrays is not None:
            assert self.port is not None
            ran = self.sent and self.error is None
            for staged in self.arrays:
                if ran and staged.claim is not None:
                    self.state.bytes_downloaded += staged.claim.nbytes
                if ran and staged.loads:
                    self.state.bytes_uploaded += staged.nbytes
                staged.release(self.port.place, ran)
            self.arrays = None


class Launch:
    """All of a dispatch but its buffers. It never changes, so a run of like calls shares one."""

    def __init__(self, program: Program, groups: bytes, push: bytes, size_class: int) -> None:
        self.program = program
        self.groups = groups
        self.push = push
        self.estimate = program.estimates.of(size_class)


class Dispatch(Command):
    def bind(self, launch: Launch, bound: list[Operand]) -> None:
        self.transfers = False
        self.launch: Launch | None = launch
        self.bound: list[Operand] | None = bound
        self.estimate = launch.estimate

    def describe(self) -> tuple[str, int]:
        return "dispatch", sum([each.nbytes for each in self.arrays]) if self.arrays else 0

    def enter(self) -> None:
        assert self.launch is not None
        DataJob.enter(self)
        if self.launch.program.header is None:
            self.depend(self.engine.chores.build(self.launch.program, self))

    def pack(self, place: Place, parts: list[bytes]) -> None:
        launch = self.launch
        assert launch is not None
        assert launch.program.header is not None
        assert self.bound is not None
        parts.append(launch.program.header)
        parts.append(launch.groups)
        for operand in self.bound:
            parts.append(operand.descriptor(place))
        parts.append(launch.push)

    def leave(self) -> None:
        DataJob.leave(self)
        self.launch = self.bound = None


class Copy(Command):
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
        assert self.port is not None
        DataJob.enter(self)
        self.estimate = self.port.copy_estimates.of_copy(self.nbytes)

    def pack(self, place: Place, parts: list[bytes]) -> None:
        assert self.source is not None
        assert self.target is not None
        if self.nbytes:
            source, target = self.source.locate(place), self.target.locate(place)
            parts.append(commands.copy(source[0], source[1], target[0], target[1], self.nbytes))

    def leave(self) -> None:
        DataJob.leave(self)
        self.source = self.target = None


class Fill(Copy):
    """Repeats a pattern over its span.

    Vulkan fills only whole aligned words with one word. Anything else starts from `source`, a
    staged run of the pattern, and doubles what is already there.
    """

    def describe(self) -> tuple[str, int]:
        return "fill", 0

    def repeat(self, word: int) -> None:
        self.word = word

    def pack(self, place: Place, parts: list[bytes]) -> None:
        assert self.target is not None
        if not self.nbytes:
            return
        buffer, offset = self.target.locate(place)
        if not isinstance(self.source, Staged):
            parts.append(commands.fill(buffer, offset, self.nbytes, self.word))
            return
        done = self.source.nbytes
        parts.append(commands.copy(*self.source.locate(place), buffer, offset, done))
        while done < self.nbytes:
            length = min(done, self.nbytes - done)
            parts.append(commands.BARRIER_ALL)
            parts.append(commands.copy(buffer, offset, buffer, offset + done, length))
            done += length

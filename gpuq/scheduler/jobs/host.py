"""The jobs that threads carry out: large transfers, and the scheduler's own errands.

A chore starts only once its producers have finished, and its followers only once it has. The host
sits in between, so no semaphore is needed, and none could cross between two GPUs anyway.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from gpuq._errors import DeviceLostError, GpuqError, OutOfMemoryError
from gpuq.memory import transfer
from gpuq.memory.borrows import Claim, claims
from gpuq.memory.storage import Replica
from gpuq.memory.transfer import Extent, Piece, PlaceLostError, Scratch, Step
from gpuq.scheduler.core.device import Port, Program
from gpuq.scheduler.core.job import Work
from gpuq.scheduler.jobs.buffer_job import DataJob
from gpuq.scheduler.jobs.operands import FETCH, REPLACE, Span
from gpuq.scheduler.jobs.workers import Crew

if TYPE_CHECKING:
    from gpuq.scheduler.engine import Engine

# One thread copies 8 GB/s, and eight about 25. More only contend for memory.
_COPY_THREADS = max(2, min(8, os.cpu_count() or 1))
_BUILD_THREADS = 4
_CALLBACK_THREADS = 4


class Errand(Work):
    """Work that the scheduler gives itself. `then` runs under the lock as it retires.

    A move or a spill covers the bytes [`lo`, `hi`) of its resource.
    """

    def __init__(
        self, port: Port, kind: str, cause: Work, then: Callable[[Errand], None], nbytes: int = 0
    ) -> None:
        Work.__init__(self, port.device, f"{kind} for {cause.name}")
        self.kind = kind
        self.nbytes = nbytes
        self.cause: Work | None = cause
        self.port = port
        self.internal = self.sent = True
        self.counted = False
        self.then: Callable[[Errand], None] | None = then
        self.lo = self.hi = 0

    def describe(self) -> tuple[str, int]:
        return self.kind, self.nbytes

    def leave(self) -> None:
        then, self.then = self.then, None
        if then is not None:
            then(self)


class Transfer(DataJob):
    """A large upload or download, or a copy from wherever the source is."""

    def __init__(self, port: Port, label: str, source: Span | Claim, target: Span | Claim) -> None:
        ends = [(source, FETCH), (target, REPLACE)]
        spans = [end for end, _ in ends if isinstance(end, Span)]
        accesses = tuple(access for end, access in ends if isinstance(end, Span))
        DataJob.__init__(self, port, label, spans, accesses)
        self.source: Span | Claim | None = source
        self.target: Span | Claim | None = target
        self.nbytes = spans[0].hi - spans[0].lo
        self.foreign = 0  # how many of them were not on its device

    def describe(self) -> tuple[str, int]:
        if isinstance(self.source, Claim):
            return "upload", self.nbytes
        return "download" if isinstance(self.target, Claim) else "copy", self.nbytes

    def reserve(self) -> None:
        DataJob.reserve(self)
        for end in (self.source, self.target):
            if isinstance(end, Claim):
                claims.hold(end)

    def start(self) -> bool:
        source, target, chores = self.source, self.target, self.engine.chores
        if self.error is not None:
            return True
        if isinstance(source, Claim):
            crew, steps = chores.up, transfer.from_array(source.view, self._destination())
        elif isinstance(target, Claim):
            crew, steps = chores.down, transfer.into_array(self._pieces(), target.view)
        else:
            crew, steps = chores.down, transfer.between_extents(self._pieces(), self._destination())
        return not chores.run(self, crew, steps, self.pinned or [])

    def release(self) -> None:
        source, target = self.source, self.target
        self.source = self.target = None
        for end in (source, target):
            if isinstance(end, Claim):
                claims.release(end)
        if self.sent and self.error is None:
            if isinstance(source, Claim):
                self.state.bytes_uploaded += self.nbytes
            elif isinstance(target, Claim):
                self.state.bytes_downloaded += self.nbytes
            elif source is not None:
                self.state.bytes_moved += self.foreign

    def _destination(self) -> Extent:
        assert isinstance(self.target, Span)
        assert self.port is not None
        return Extent.of(self.target.replica(self.port.place), self.target.lo)

    def _pieces(self) -> list[Piece]:
        span = self.source
        assert isinstance(span, Span)
        assert self.port is not None
        near = self.port.place if isinstance(self.target, Span) else None
        pieces = []
        for replica, lo, hi in span.resource.sources(span.lo, span.hi, near):
            self.pin(replica)
            self.foreign += 0 if replica.place is self.port.place else hi - lo
            pieces.append(Piece(lo - span.lo, hi - lo, Extent.of(replica, lo)))
        return pieces


class Chores:
    """The crews. Each direction has its own, so that the bus can carry both at once."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.up = Crew("upload", _COPY_THREADS)
        self.down = Crew("download", _COPY_THREADS)
        self.builders = Crew("build", _BUILD_THREADS)
        self.keepers = Crew("memory", 2)  # apart, so that no slow compile holds up an allocation
        self.callbacks = Crew("callback", _CALLBACK_THREADS)
        self.crews = (self.up, self.down, self.builders, self.keepers, self.callbacks)

    def launch(
        self, errand: Errand, crew: Crew, steps: Iterator[Step], uses: list[Replica] | None = None
    ) -> Errand:
        """Start an errand, which has at least one step."""
        self.engine.register(errand)
        if self.engine.tracer is not None:
            self.engine.tracer.begin(errand, errand.cause)
        errand.cause = None
        self.run(errand, crew, steps, uses or [])
        return errand

    def run(self, job: Work, crew: Crew, steps: Iterator[Step], uses: list[Replica]) -> bool:
        """Hand `job` to a crew, which retires it. Returns False if there is nothing to do."""
        if job.record is not None:
            job.record.submitted_at = perf_counter()
            job.record.queue = crew.name if crew is self.up or crew is self.down else "host"
        return crew.run(job.stream or job, steps, partial(self.finish, job, uses))

    def build(self, program: Program, cause: Work) -> Work:
        """The errand that builds a pipeline. After a failure, the next job tries again."""

        def create(_: Scratch) -> None:
            program.pipeline = program.port.logical.create_pipeline(program.signature)

        def publish(_: Errand) -> None:
            program.build = None
            if program.pipeline is not None:
                program.header, program.sets = program.pipeline.header, program.pipeline.sets

        if program.build is None:
            errand = Errand(program.port, "pipeline", cause, publish)
            program.build = self.launch(errand, self.builders, iter([create]))
        return program.build

    def discard(self, release: Callable[[], None]) -> None:
        """Give something back to the driver, which can take milliseconds."""
        self.keepers.run(None, iter([lambda _: release()]), lambda *_: None)

    def finish(self, job: Work, uses: list[Replica], began: float, error: Exception | None) -> None:
        """Called on a crew's thread."""
        record = job.record
        if record is not None:
            record.ran(began, perf_counter())
            if record.queue != "host":
                record.gpu = record.ended_at - record.started_at
        self.engine.locked(partial(self._finish, job, uses, error))

    def _finish(self, job: Work, uses: list[Replica], error: Exception | None) -> None:
        assert job.port is not None
        places = [job.port.place, *(use.place for use in uses if use.place is not None)]
        if isinstance(error, PlaceLostError):
            self.engine.fleet.lose(error.place, error.error)
        elif isinstance(error, DeviceLostError):
            job.port.lose(error)
        for place in places:
            if place.lost is not None:
                job.fail(place.lost)
        if error is not None:
            job.fail(_public(job, error))
        self.engine.retire(job)


def _public(job: Work, error: Exception) -> GpuqError:
    if isinstance(error, GpuqError):
        return error.with_traceback(None)
    kind = OutOfMemoryError if isinstance(error, MemoryError) else GpuqError
    wrapped = kind(f"{job.name} failed: {error!r}")
    wrapped.__cause__ = error
    return wrapped

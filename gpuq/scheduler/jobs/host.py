"""The jobs that threads carry out: large transfers, and the scheduler's own internal jobs.

A host job starts only once its producers have finished, and its followers only once it has. The
host sits in between, so no semaphore is needed, and none could cross between two GPUs anyway.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from gpuq._errors import DeviceLostError, GpuqError, OutOfMemoryError
from gpuq.memory import transfer
from gpuq.memory.borrows import ArrayBorrow, borrows
from gpuq.memory.storage import Replica
from gpuq.memory.transfer import BounceBuffer, Extent, Piece, TransferLostError, TransferStep
from gpuq.scheduler.core.device import OpenDevice, Program
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.operands import FETCH, REPLACE, Span
from gpuq.scheduler.jobs.workers import WorkerPool

if TYPE_CHECKING:
    from gpuq.scheduler.engine import Engine

# One thread copies 8 GB/s, and eight about 25. More only contend for memory.
_COPY_THREADS = max(2, min(8, os.cpu_count() or 1))
_BUILD_THREADS = 4
_CALLBACK_THREADS = 4


class InternalJob(BaseJob):
    """Work that the scheduler gives itself. `then` runs under the lock as it retires.

    A move or a spill covers the bytes [`lo`, `hi`) of its resource.
    """

    def __init__(
        self,
        opened: OpenDevice,
        kind: str,
        cause: BaseJob,
        then: Callable[[InternalJob], None],
        nbytes: int = 0,
    ) -> None:
        BaseJob.__init__(self, opened.device, f"{kind} for {cause.name}")
        self.kind = kind
        self.nbytes = nbytes
        self.cause: BaseJob | None = cause
        self.opened = opened
        self.internal = self.sent = True
        self.counted = False
        self.then: Callable[[InternalJob], None] | None = then
        self.lo = self.hi = 0

    def describe(self) -> tuple[str, int]:
        return self.kind, self.nbytes

    def leave(self) -> None:
        then, self.then = self.then, None
        if then is not None:
            then(self)


class TransferJob(BufferJob):
    """A large upload or download, or a copy from wherever the source is."""

    def __init__(
        self, opened: OpenDevice, label: str, source: Span | ArrayBorrow, target: Span | ArrayBorrow
    ) -> None:
        ends = [(source, FETCH), (target, REPLACE)]
        spans = [end for end, _ in ends if isinstance(end, Span)]
        accesses = tuple(access for end, access in ends if isinstance(end, Span))
        BufferJob.__init__(self, opened, label, spans, accesses)
        self.source: Span | ArrayBorrow | None = source
        self.target: Span | ArrayBorrow | None = target
        self.nbytes = spans[0].hi - spans[0].lo
        self.foreign = 0  # how many of them were not on its device

    def describe(self) -> tuple[str, int]:
        if isinstance(self.source, ArrayBorrow):
            return "upload", self.nbytes
        return "download" if isinstance(self.target, ArrayBorrow) else "copy", self.nbytes

    def reserve(self) -> None:
        BufferJob.reserve(self)
        for end in (self.source, self.target):
            if isinstance(end, ArrayBorrow):
                borrows.hold(end)

    def start(self) -> bool:
        source, target, workers = self.source, self.target, self.engine.workers
        if self.error is not None:
            return True
        if isinstance(source, ArrayBorrow):
            pool, steps = workers.up, transfer.from_array(source.view, self._destination())
        elif isinstance(target, ArrayBorrow):
            pool, steps = workers.down, transfer.into_array(self._pieces(), target.view)
        else:
            pool, steps = (
                workers.down,
                transfer.between_extents(self._pieces(), self._destination()),
            )
        return not workers.run(self, pool, steps, self.pinned or [])

    def release(self) -> None:
        source, target = self.source, self.target
        self.source = self.target = None
        for end in (source, target):
            if isinstance(end, ArrayBorrow):
                borrows.release(end)
        if self.sent and self.error is None:
            if isinstance(source, ArrayBorrow):
                self.state.bytes_uploaded += self.nbytes
            elif isinstance(target, ArrayBorrow):
                self.state.bytes_downloaded += self.nbytes
            elif source is not None:
                self.state.bytes_moved += self.foreign

    def _destination(self) -> Extent:
        assert isinstance(self.target, Span)
        assert self.opened is not None
        return Extent.of(self.target.replica(self.opened.memory), self.target.lo)

    def _pieces(self) -> list[Piece]:
        span = self.source
        assert isinstance(span, Span)
        assert self.opened is not None
        near = self.opened.memory if isinstance(self.target, Span) else None
        pieces = []
        for replica, lo, hi in span.resource.sources(span.lo, span.hi, near):
            self.pin(replica)
            self.foreign += 0 if replica.memory is self.opened.memory else hi - lo
            pieces.append(Piece(lo - span.lo, hi - lo, Extent.of(replica, lo)))
        return pieces


class Workers:
    """The pools. Each direction has its own, so that the bus can carry both at once."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.up = WorkerPool("upload", _COPY_THREADS)
        self.down = WorkerPool("download", _COPY_THREADS)
        self.builders = WorkerPool("build", _BUILD_THREADS)
        self.keepers = WorkerPool(
            "memory", 2
        )  # apart, so that no slow compile holds up an allocation
        self.callbacks = WorkerPool("callback", _CALLBACK_THREADS)
        self.pools = (self.up, self.down, self.builders, self.keepers, self.callbacks)

    def launch(
        self,
        internal: InternalJob,
        pool: WorkerPool,
        steps: Iterator[TransferStep],
        uses: list[Replica] | None = None,
    ) -> InternalJob:
        """Start an internal job, which has at least one step."""
        self.engine.register(internal)
        if self.engine.tracer is not None:
            self.engine.tracer.begin(internal, internal.cause)
        internal.cause = None
        self.run(internal, pool, steps, uses or [])
        return internal

    def run(
        self, job: BaseJob, pool: WorkerPool, steps: Iterator[TransferStep], uses: list[Replica]
    ) -> bool:
        """Hand `job` to a pool, which retires it. Returns False if there is nothing to do."""
        if job.record is not None:
            job.record.submitted_at = perf_counter()
            job.record.queue = pool.name if pool is self.up or pool is self.down else "host"
        return pool.run(job.stream or job, steps, partial(self.finish, job, uses))

    def build(self, program: Program, cause: BaseJob) -> BaseJob:
        """The internal job that builds a pipeline. After a failure, the next job tries again."""

        def create(_: BounceBuffer) -> None:
            program.pipeline = program.opened.logical.create_pipeline(program.signature)

        def publish(_: InternalJob) -> None:
            program.build = None
            if program.pipeline is not None:
                program.header, program.sets = program.pipeline.header, program.pipeline.sets

        if program.build is None:
            internal = InternalJob(program.opened, "pipeline", cause, publish)
            program.build = self.launch(internal, self.builders, iter([create]))
        return program.build

    def discard(self, release: Callable[[], None]) -> None:
        """Give something back to the driver, which can take milliseconds."""
        self.keepers.run(None, iter([lambda _: release()]), lambda *_: None)

    def finish(
        self, job: BaseJob, uses: list[Replica], began: float, error: Exception | None
    ) -> None:
        """Called on a pool's thread."""
        record = job.record
        if record is not None:
            record.ran(began, perf_counter())
            if record.queue != "host":
                record.gpu = record.ended_at - record.started_at
        self.engine.locked(partial(self._finish, job, uses, error))

    def _finish(self, job: BaseJob, uses: list[Replica], error: Exception | None) -> None:
        assert job.opened is not None
        memories = [job.opened.memory, *(use.memory for use in uses if use.memory is not None)]
        if isinstance(error, TransferLostError):
            self.engine.manager.lose(error.memory, error.error)
        elif isinstance(error, DeviceLostError):
            job.opened.lose(error)
        for memory in memories:
            if memory.lost is not None:
                job.fail(memory.lost)
        if error is not None:
            job.fail(_public(job, error))
        self.engine.retire(job)


def _public(job: BaseJob, error: Exception) -> GpuqError:
    if isinstance(error, GpuqError):
        return error.with_traceback(None)
    kind = OutOfMemoryError if isinstance(error, MemoryError) else GpuqError
    wrapped = kind(f"{job.name} failed: {error!r}")
    wrapped.__cause__ = error
    return wrapped

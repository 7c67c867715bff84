"""Work for the host's threads: the scheduler's own jobs, and the pools that run them.

A host job starts only once its producers have finished, and its followers only once it has. The
host sits in between, so no semaphore is needed, and none could cross between two GPUs anyway.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

from gpuq.memory.storage import Replica
from gpuq.memory.transfer import BounceBuffer, TransferStep
from gpuq.scheduler.core.device import OpenDevice, Program
from gpuq.scheduler.core.job import BaseJob, PoolName
from gpuq.scheduler.core.monitor import Monitor
from gpuq.scheduler.jobs.workers import WorkerPool

# One thread copies 8 GB/s, and eight about 25. More only contend for memory.
_COPY_THREADS = max(2, min(8, os.cpu_count() or 1))
_BUILD_THREADS = 4
_MEMORY_THREADS = 2
_CALLBACK_THREADS = 4


class InternalJob(BaseJob):
    """Work that the scheduler gives itself for the sake of `cause`.

    Its maker gives workers its steps, at least one. `then` runs under the lock as it retires.
    """

    def __init__(
        self,
        kind: str,
        nbytes: int,
        cause: BaseJob,
        opened: OpenDevice,
        then: Callable[[InternalJob], None],
    ) -> None:
        BaseJob.__init__(self, opened.device, f"{kind} for {cause.name}")
        self.kind = kind
        self.nbytes = nbytes
        self.opened = opened
        self.internal = self.sent = True
        self.counted = False
        self.then: Callable[[InternalJob], None] | None = then
        self.lo = self.hi = 0  # the bytes of its resource that a move or a spill covers
        cause.owner.spawn(self, cause)

    def describe(self) -> tuple[str, int]:
        return self.kind, self.nbytes

    def leave(self) -> None:
        then, self.then = self.then, None
        if then is not None:
            then(self)


class Workers:
    """The pools. `finish` is called under the lock for each job whose steps have run.

    Each direction has its own, so that the bus can carry both at once. Memory has its own, so that
    no slow compile holds up an allocation.
    """

    def __init__(
        self,
        monitor: Monitor,
        finish: Callable[[BaseJob, list[Replica], BaseException | None], None],
    ) -> None:
        self._monitor = monitor
        self._finish = finish
        self._builds: dict[Program, BaseJob] = {}
        sizes = {
            "upload": _COPY_THREADS,
            "download": _COPY_THREADS,
            "build": _BUILD_THREADS,
            "memory": _MEMORY_THREADS,
            "callback": _CALLBACK_THREADS,
        }
        self._pools = {
            name: WorkerPool(name, size, monitor.thread_died) for name, size in sizes.items()
        }

    def run(
        self, job: BaseJob, pool: PoolName, steps: Iterator[TransferStep], uses: list[Replica]
    ) -> bool:
        """As `JobOwner.offload`."""
        if job.record is not None:
            job.record.submitted_at = perf_counter()
            job.record.queue = pool if pool in ("upload", "download") else "host"
        return self._pools[pool].run(job.stream or job, steps, partial(self._ran, job, uses))

    def build(self, program: Program, cause: BaseJob) -> BaseJob:
        """As `JobOwner.build`. After a failure, the next job tries again."""

        def create(_: BounceBuffer) -> None:
            program.pipeline = program.opened.logical.create_pipeline(program.signature)

        def publish(_: InternalJob) -> None:
            del self._builds[program]
            if program.pipeline is not None:
                program.header, program.sets = program.pipeline.header, program.pipeline.sets

        if program not in self._builds:
            self._builds[program] = InternalJob("pipeline", 0, cause, program.opened, publish)
            self.run(self._builds[program], "build", iter([create]), [])
        return self._builds[program]

    def discard(self, release: Callable[[], None]) -> None:
        """Give something back to the driver, which can take milliseconds."""
        self._pools["memory"].run(None, iter([lambda _: release()]), lambda *_: None)

    def halt(self, error: Exception) -> None:
        """Fail the steps of users' jobs that have not begun."""
        for name in ("upload", "download", "callback"):
            self._pools[name].halt(error)

    def stop(self) -> list[threading.Thread]:
        """Have the threads end once no step is left, and return them."""
        return [thread for pool in self._pools.values() for thread in pool.stop()]

    def _ran(
        self, job: BaseJob, uses: list[Replica], began: float, error: BaseException | None
    ) -> None:
        """Called with no lock held."""
        record = job.record
        if record is not None:
            record.ran(began, perf_counter())
            if record.queue != "host":
                record.gpu = record.ended_at - record.started_at
        # With no worker, each failure could start the next job, and so nest without end.
        change = self._monitor.locked if began else self._monitor.postpone
        change(partial(self._finish, job, uses, error))

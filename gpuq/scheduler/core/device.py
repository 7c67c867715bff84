"""A scheduler's devices, and what exists of each while it is open."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from gpuq.device.descriptors import SetPool
from gpuq.device.device import LogicalDevice
from gpuq.device.info import DeviceInfo
from gpuq.device.memory import Allocation
from gpuq.device.pipeline import Pipeline
from gpuq.device.queue import Queue
from gpuq.kernel.signature import Signature
from gpuq.memory import bounce
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.epochs import Epoch
from gpuq.scheduler.core.estimates import Estimates
from gpuq.scheduler.core.fairness import FairQueue
from gpuq.scheduler.core.load import DeviceLoad
from gpuq.scheduler.core.meter import OUTCOMES
from gpuq.scheduler.core.monitor import Monitor

# Pipelines that outlive their kernel, for programs that make the same Kernel again and again.
_KEPT_PROGRAMS = 256
_WIDEST_TYPE = 16  # bytes, of a vector that a kernel may reach through a pointer


class DeviceState:
    """One of a scheduler's devices. It opens on first use, and again after a loss."""

    def __init__(
        self,
        monitor: Monitor,
        index: int,
        info: DeviceInfo,
        opener: Callable[[DeviceState], OpenDevice],
    ) -> None:
        self.monitor = monitor
        self._opener = opener
        self.index = index
        self.info = info
        self.limit = min(monitor.options.memory_limit or info.memory, info.memory)
        self.largest = min(self.limit, info.limits.max_buffer)  # the bytes of one replica
        limits = info.limits
        offsets = limits.storage_alignment, limits.uniform_alignment, limits.texel_alignment
        self.alignment = max(_WIDEST_TYPE, *offsets)
        self.opened: OpenDevice | None = None
        self.handle: Any = None  # the public Device
        self.epoch = Epoch()
        self.jobs = 0
        self.pending = 0
        self.queued = 0.0  # their estimated seconds
        self.load = DeviceLoad()
        self.batches = 0
        self.barriers = 0
        self.bytes_uploaded = 0
        self.bytes_downloaded = 0
        self.bytes_moved = 0
        self.gpu_seconds = 0.0
        self.outcomes = [0] * len(OUTCOMES)  # jobs that are done are counted only for a meter

    def open(self) -> OpenDevice:
        """Call without the lock."""
        opened = self.opened
        return opened if opened is not None else self._opener(self)

    def backlog(self) -> float:
        """The GPU time that its unfinished jobs are expected to take."""
        return self.queued if self.queued > 1e-9 else 0.0  # less is what rounding has left

    def count(self, outcome: int, tenant: str | None, called_at: float = 0.0) -> None:
        """Under the lock: a job or a request has ended so."""
        self.outcomes[outcome] += 1
        if self.monitor.meter is not None:
            self.monitor.meter.count(self.index, tenant, outcome, called_at)

    def spend(self, seconds: float) -> None:
        """Under the lock: one of its queues has been busy for so long."""
        self.gpu_seconds += seconds
        if self.monitor.meter is not None:
            spent = self.monitor.meter.gpu_seconds
            spent[self.index] = spent.get(self.index, 0.0) + seconds

    def __str__(self) -> str:
        return f"device {self.index} ({self.info.name})"


class Direction:
    """One way across a device's bus: up to it, or down from it.

    `fair_queue` is that of its `queue`, unless that is a compute queue, which has one already.
    """

    def __init__(self, queue: Queue, fair_queue: FairQueue | None) -> None:
        self.queue = queue
        self.fair_queue = fair_queue
        self.estimates = Estimates()
        self.pool = bounce.new_pool()
        self.limit = bounce.LIMIT_BYTES  # of the pool, or less once the host has refused more
        self.growing = False
        self.waiting = FairQueue(False)  # the transfers that lack a bounce buffer


class OpenDevice:
    """One opening of a device: its memory, its pipelines, and the ready jobs of its queues."""

    def __init__(
        self,
        device: DeviceState,
        logical: LogicalDevice,
        lose: Callable[[DeviceMemory, BaseException], None],
    ) -> None:
        self.device = device
        self.logical = logical
        self.limit = device.limit
        monitor = device.monitor
        self.memory = DeviceMemory(logical, device.limit, monitor.defer, monitor.device_count == 1)
        self.validated = monitor.options.validation
        self._lose = lose
        self.fair_queues = [FairQueue(True) for _ in logical.compute]
        self.copy_estimates = Estimates()
        transfer = {queue: FairQueue(False) for queue in logical.transfer}
        self.up, self.down = (
            Direction(queue, None if queue in logical.compute else transfer[queue])
            for queue in (logical.transfer[0], logical.transfer[-1])
        )
        # Prefetched bytes wait for a job that may itself wait for a transfer, so they have bounce
        # buffers of their own.
        self.ahead = Direction(self.down.queue, None)
        self.ahead.limit = bounce.PREFETCH_BYTES
        self.programs: weakref.WeakValueDictionary[bytes, Program] = weakref.WeakValueDictionary()
        self.kept: deque[Program] = deque(maxlen=_KEPT_PROGRAMS)
        self.halt: BaseException | None = None  # what every job not yet sent must fail with
        self.under_way: dict[Any, None] = {}  # unfinished jobs that send their work in parts
        self.live = 0  # unfinished jobs, the scheduler's own included
        self.running = 0  # those of them that hold memory here
        # While a job needs room made, this is its seniority, and no junior may take or pin any.
        # Seniors may, since they are few, and often free what it needs.
        self.gate = 0

    def lose(self, error: BaseException) -> None:
        self._lose(self.memory, error)

    def trim_bounce(self) -> list[Allocation]:
        """Forget the slabs of bounce buffers that are out of use. Returns them, to be freed."""
        self.up.limit = self.down.limit = bounce.LIMIT_BYTES
        self.ahead.limit = bounce.PREFETCH_BYTES
        return self.up.pool.trim(0) + self.down.pool.trim(0) + self.ahead.pool.trim(0)

    def program(self, signature: Signature) -> Program:
        """Needs no lock: a race builds one pipeline twice, at worst."""
        program = self.programs.get(signature.key)
        if program is None:
            program = self.programs[signature.key] = Program(self, signature)
            self.kept.append(program)
        return program


class Program:
    """A kernel on one open device. Its jobs keep it alive, so its pipeline can go when it does."""

    def __init__(self, opened: OpenDevice, signature: Signature) -> None:
        self.opened = opened
        self.signature = signature
        self.pipeline: Pipeline | None = None
        self.header: bytes | None = None  # set once the pipeline is built
        self.sets: SetPool | None = None  # and so is this, unless it pushes its descriptors
        self.estimates = Estimates()

    def __del__(self) -> None:
        if self.pipeline is not None:
            self.opened.memory.defer(self.pipeline.destroy)

"""A segment's commands: packed for where its buffers are, and kept for as long as they stay there.

All of it runs under the lock.
"""

from __future__ import annotations

import contextlib
from typing import cast

from gpuq._errors import GpuqError
from gpuq.device import commands
from gpuq.device.queue import Queue, SecondaryCommands
from gpuq.device.timestamps import QueryPool
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.dispatch import DispatchJob, GeneralDispatchJob
from gpuq.scheduler.jobs.operands import Clones

# Fewer steps than this are as quick to record again, and not worth a command buffer of their own.
_LEAST_KEPT = 4
# The most uses that commands must last for before they are kept.
_MOST_PROOF = 64
_NVIDIA = 0x10DE


class Encodings:
    """Those of one segment, either all with a timestamp for each step, or all without.

    Commands name their query pool and their kernels' reports. So those that have any serve one
    replay at a time, and there are as many as have been in flight at once. Others serve all.
    """

    def __init__(self, stamped: bool) -> None:
        self.stamped = stamped
        self.latest: Encoding | None = None
        self.idle: list[Encoding] = []

    def take(self, whereabouts: list[object]) -> Encoding | None:
        latest = self.latest
        if latest is None or latest.whereabouts is not whereabouts:
            self.idle.clear()
            return None
        if not latest.exclusive:
            return latest
        return self.idle.pop() if self.idle else None

    def make(
        self,
        opened: OpenDevice,
        jobs: list[Command],
        barriers: list[bytes],
        whereabouts: list[object],
    ) -> Encoding:
        """Keeping commands costs far more than recording them once, so a waste is not repeated."""
        old, proof = self.latest, 1
        if old is not None:
            wasted = old.whereabouts is not whereabouts and old.is_kept()
            proof = min(_MOST_PROOF, old.proof * (2 if wasted else 1))
        self.latest = Encoding(opened, jobs, barriers, self.stamped, whereabouts, proof)
        return self.latest

    def give_back(self, encoding: Encoding) -> None:
        assert self.latest is not None
        if encoding.exclusive and encoding.whereabouts is self.latest.whereabouts:
            self.idle.append(encoding)


class Encoding:
    """`barriers` has what goes before each of `jobs`. Whatever runs it holds it until retired."""

    def __init__(
        self,
        opened: OpenDevice,
        jobs: list[Command],
        barriers: list[bytes],
        stamped: bool,
        whereabouts: list[object],
        proof: int,
    ) -> None:
        self._held = _Held(opened)
        self.whereabouts = whereabouts
        self.proof = proof  # the uses after which it is kept
        self.stamped = stamped
        self._uses = 0
        self._packed = self._held.pack(jobs, barriers, stamped)
        self.reporting = self._held.reporting
        self.pool = self._held.pool
        self.exclusive = self.pool is not None or len(self.reporting) > 0
        self._worth_keeping = len(jobs) >= _LEAST_KEPT

    def is_kept(self) -> bool:
        return bool(self._held.kept)

    def packed(self, queue: Queue) -> bytes:
        """What to put in a batch. Commands are kept only once they have proved to last."""
        kept = self._held.kept
        if self._uses >= self.proof and self._worth_keeping and queue.family not in kept:
            with contextlib.suppress(GpuqError):  # they can be recorded each time instead
                kept[queue.family] = queue.keep(self._packed)
        self._uses += 1
        if self.pool is not None:
            queue.reset(self.pool)
        return kept[queue.family].packed if queue.family in kept else self._packed

    def __del__(self) -> None:
        if self._held.jobs or self._held.kept or self._held.pool is not None:
            self._held.opened.device.monitor.drop(self._held)


class _Held:
    """What an encoding's commands name, beside its buffers."""

    def __init__(self, opened: OpenDevice) -> None:
        self.opened = opened
        self.jobs: list[Command] = []  # never queued: they only hold sets, views and constants
        self.reporting: list[tuple[int, DispatchJob]] = []  # some of them, by their position
        self.kept: dict[int, SecondaryCommands] = {}  # by queue family
        self.pool: QueryPool | None = None

    def pack(self, models: list[Command], barriers: list[bytes], stamped: bool) -> bytes:
        """A step's timestamp follows the next barrier, which has drained the GPU already.

        On NVIDIA's GPUs one that waits costs as much as a small step, even there. But their
        barriers hold up all later commands. So the next dispatch goes first, and then a timestamp
        that waits for nothing.
        """
        logical, count = self.opened.logical, len(models)
        if stamped and count > 1 and all([queue.timed for queue in logical.compute]):  # noqa: C419
            with contextlib.suppress(GpuqError):  # the steps run all the same, untimed
                self.pool = logical.compute[0].new_pool(count)
        parts: list[bytes] = []
        deferred = b""  # under validation, a dispatch may bring barriers of its own
        may_defer = self.opened.device.info.vendor_id == _NVIDIA and not self.opened.validated
        for position in range(count):
            job = self.ready(models[position])
            if stamped and logical.labels:
                parts.append(commands.label(job.label))
            job.pack(self.opened.memory, parts)
            barrier = barriers[position + 1] if position + 1 < count else b""
            parts.append(deferred + barrier)
            deferred = b""
            if self.pool is not None:
                if may_defer and barrier and type(models[position + 1]) is DispatchJob:
                    deferred = commands.stamp(self.pool.value, position, commands.STAGE_TOP)
                else:
                    parts.append(commands.stamp(self.pool.value, position, commands.STAGE_BOTTOM))
            if job.reports:
                self.reporting.append((position, cast("DispatchJob", job)))
        return b"".join(parts)

    def ready(self, model: Command) -> Command:
        """A job that can be packed."""
        if model.packs_as_is():
            return model
        job = cast("Command", model.clone(Clones(None)))
        self.jobs.append(job)
        for staged in job.arrays or ():
            staged.reserve(self.opened.memory)
        if job.reports:
            cast("DispatchJob", job).open_report()
        if isinstance(job, GeneralDispatchJob):
            job.resolve(self.opened.memory)
        return job

    def free(self) -> None:
        """The engine calls this under its lock."""
        memory = self.opened.memory
        for job in self.jobs:
            job.release()
            if isinstance(job, GeneralDispatchJob):
                job.dissolve(memory)
        for kept in self.kept.values():
            memory.defer(kept.destroy)
        if self.pool is not None:
            memory.defer(self.pool.destroy)

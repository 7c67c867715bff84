"""Brings a job's data to its device, when the job's turn has come.

Hazards have ordered conflicting jobs by then, so nothing here can race with them. A job gets
memory for all its buffers or for none, and then needs nothing more to finish, so waiting for memory
cannot deadlock.
"""

from __future__ import annotations

from heapq import heappop, heappush
from operator import attrgetter
from time import perf_counter

from gpuq._errors import OutOfMemoryError
from gpuq.device.memory import Allocation
from gpuq.memory.eviction import Eviction
from gpuq.memory.pool import Block
from gpuq.memory.ranges import Ranges
from gpuq.memory.storage import Replica
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.errors import JOB_ERRORS, to_keep
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.host import InternalJob
from gpuq.scheduler.jobs.transfer import Move

_size = attrgetter("nbytes")


class Residency:
    def __init__(self, opened: OpenDevice) -> None:
        self.opened = opened
        self.memory = opened.memory
        self.pool = opened.memory.pool
        self.waiting: list[tuple[int, int, BufferJob]] = []  # for memory: a heap by seniority
        self.eviction = Eviction(opened.memory)
        self.underway = 0  # allocations and spills under way, which `grant_waiting` waits for
        self.ceiling = -1  # what the pool may reserve during this shortage; -1 outside one

    def bring(self, job: BufferJob) -> bool:
        """Return whether the job can run now. If not, it waits for something, and comes back."""
        for span in job.spans:
            for move in span.resource.moves:
                if move.lo < span.hi and span.lo < move.hi:
                    job.follow(move)
        if job.waiting:
            return False
        if job.pinned is None and (job.gated() or not self._grant(job)):
            job.waiting += 1
            heappush(self.waiting, (job.seniority(), job.id, job))
            return False
        self._fetch(job)
        if job.waiting:
            return False
        for position, span in enumerate(job.spans):
            access = job.accesses[position]
            if access.writes and span.resource.sole is None:
                span.resource.written(self.memory, span.lo, span.hi)
        return True

    def grant_waiting(self) -> bool:
        """Find memory for the waiting jobs, in order. Returns whether anything has gone on."""
        waiting, progress = self.waiting, False
        while waiting and not self.underway:
            job = waiting[0][2]
            if self.opened.halt is not None:
                job.fail(self.opened.halt)
            if job.error is None and not self._grant(job):
                if self._make_room(job):
                    progress = True  # a spill, perhaps, which is yet to be sent
                    continue
                break
            heappop(waiting)
            if job.record is not None:
                job.record.memory += job.record.lapse(perf_counter())
            job.unblock()
            self.ceiling, self.opened.gate, progress = -1, 0, True
        return progress

    # Memory

    def _room(self, resource: Resource) -> int:
        return self.pool.round(resource.room(self.memory))

    def _take(self, resources: list[Resource], blocks: dict[Resource, Block]) -> list[int]:
        """Fill `blocks` from the pool, largest first. Returns the sizes that it lacks."""
        lacking = []
        absent = [resource for resource in resources if self.memory not in resource.replicas]
        if len(absent) > 1:
            absent.sort(key=_size, reverse=True)
        for resource in absent:
            block = self.pool.take(resource.room(self.memory))
            if block is None:
                lacking.append(self._room(resource))
            else:
                blocks[resource] = block
        return lacking

    def _grant(self, job: BufferJob) -> bool:
        resources = job.resources()
        blocks: dict[Resource, Block] = {}
        try:
            enough = not self._take(resources, blocks)
        except JOB_ERRORS:
            enough = False  # `_make_room` meets the error again, or finds it gone
        if not enough:
            for block in blocks.values():
                self.pool.give(block)
            return False
        job.grant()
        for resource in resources:
            replica = resource.replicas.get(self.memory)
            job.pin(resource.add(self.memory, blocks[resource]) if replica is None else replica)
        return True

    def _make_room(self, job: BufferJob) -> bool:
        """Take the cheapest step towards room for `job`. Returns False if there is only waiting."""
        try:
            resources = job.resources()
            if self.ceiling < 0:
                self.ceiling = min(self.opened.limit, self.opened.logical.budget())
                job.check_fit(self.ceiling)
            return self._grow(job, resources) or self._evict(job, resources)
        except JOB_ERRORS as error:
            job.fail(to_keep(error, job.name))
            return True

    def _grow(self, job: BufferJob, resources: list[Resource]) -> bool:
        pool = self.pool
        blocks: dict[Resource, Block] = {}
        try:
            lacking = self._take(resources, blocks)
            if not lacking:
                return True
            slack = self.ceiling - pool.reserved + pool.idle() - sum(lacking)
            if slack < 0:
                return False
            # Empty chunks are kept for reuse, but not without end when sizes keep changing.
            surplus = pool.trim(min(slack, max(pool.used, 4 * pool.chunk_bytes)))
        finally:
            for block in blocks.values():
                pool.give(block)
        self._trade(job, surplus, lacking)
        return True

    def _trade(self, job: BufferJob, surplus: list[Allocation], lacking: list[int]) -> None:
        """Have a worker free some chunks, and then get others for the `lacking` sizes."""
        pool = self.pool
        sizes = pool.chunks_for(lacking, self.ceiling - pool.reserved)
        chunks: list[Allocation] = []

        def allocate() -> None:
            while surplus:
                surplus.pop().free()
            for size in sizes:
                chunks.append(self.opened.logical.allocate(size, host=False))

        def adopt(internal: InternalJob) -> None:
            self.underway -= 1
            before = pool.reserved
            for chunk in chunks:
                pool.add(chunk)
            if self.waiting:  # or a junior could take the new memory before its turn
                self.opened.gate = self.waiting[0][0]
            if isinstance(internal.error, OutOfMemoryError):
                # The budget promised too much. Ask for the bare need next, and then for less.
                self.ceiling = before + min(sum(lacking), sum(sizes) - 1)
            elif internal.error is not None:
                job.fail(internal.error)

        self.underway += 1
        internal = InternalJob("allocate", job, self.opened, adopt)
        job.owner.offload(internal, "memory", allocate)

    def _evict(self, job: BufferJob, resources: list[Resource]) -> bool:
        self.opened.gate = self.waiting[0][0]
        needed = sum([self._room(r) for r in resources if self.memory not in r.replicas])
        # The job's own buffers go last: that helps only where they have fragmented the pool.
        for keep in (resources, []):
            if self.eviction.drop_spare(keep):
                return True
            if self.opened.running:
                return False
            victims = self.eviction.least_recent(keep, needed)
            for replica in victims:
                self._spill(job, replica)
            if victims:
                return True
            if any(replica.pins for replica in self.memory.replicas):
                return False  # another device is reading them
            if self.eviction.orphans():
                return False  # their finalizers are about to hand them back
        if idle := self.pool.trim(0):  # one that is a little too large for its buffer wastes room
            self._trade(job, idle, [])
            return True
        raise job.too_large(needed, self.ceiling)

    # Data

    def _fetch(self, job: BufferJob) -> None:
        """Start moving whatever the job needs and this device lacks."""
        stale: dict[Resource, Ranges] = {}
        for position, span in enumerate(job.spans):
            resource, access = span.resource, job.accesses[position]
            if resource.sole is None and not access.remote and not access.replaces:
                for lo, hi in resource.replicas[self.memory].valid.gaps(span.lo, span.hi):
                    stale.setdefault(resource, Ranges()).add(lo, hi)
        for resource, ranges in stale.items():
            found = [part for lo, hi in ranges.all() for part in resource.sources(lo, hi, None)]
            if found:
                job.depend(self._move("move", job, resource, found, resource.replicas[self.memory]))

    def _spill(self, job: BufferJob, replica: Replica) -> None:
        """Copy to the host what only `replica` holds, which makes it a spare."""
        resource = replica.storage()
        if resource is None:  # the collector has just found it unused
            return
        assert isinstance(resource, Resource)
        host = resource.replicas.get(None) or resource.add(None, None)
        found = [(replica, lo, hi) for lo, hi in resource.only_in(replica)]
        if found:
            self._move("spill", job, resource, found, host)

    def _move(
        self,
        kind: str,
        job: BufferJob,
        resource: Resource,
        found: list[tuple[Replica, int, int]],
        target: Replica,
    ) -> Move:
        spills = kind == "spill"

        def arrive(move: BaseJob) -> None:
            if move.error is None:
                for _, lo, hi in found:
                    target.valid.add(lo, hi)
                    self.opened.device.bytes_moved += hi - lo
            elif spills:
                job.fail(move.error)
            self.underway -= spills
            resource.moves = tuple([each for each in resource.moves if each is not move])
            resource.review()
            resource.leave()

        move = Move(kind, job, found, target, arrive)
        self.underway += spills
        resource.users += 1
        resource.moves += (move,)
        return move

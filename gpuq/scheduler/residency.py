"""Brings a job's data to its device, when the job's turn has come.

Hazards have ordered conflicting jobs by then, so nothing here can race with them. A job gets
memory for all its buffers or for none, and then needs nothing more to finish, so waiting for memory
cannot deadlock.
"""

from __future__ import annotations

from heapq import heappop, heappush
from time import perf_counter
from typing import cast

from gpuq._errors import OutOfMemoryError
from gpuq.device.memory import Allocation
from gpuq.memory.eviction import Eviction
from gpuq.memory.placement import EXACT, GENEROUS, Part, Placement
from gpuq.memory.pool import Block
from gpuq.memory.storage import Replica
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.errors import JOB_ERRORS, to_keep
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.host import InternalJob
from gpuq.scheduler.jobs.moves import Move, fetch, follow_moves

_GENEROUS = GENEROUS
# The share of a device up to which other buffers are evicted for more room than a job must have.
_GENEROUS_SHARE = 0.75


def _size(part: Part) -> int:
    return part.end - part.origin


class Residency:
    def __init__(self, opened: OpenDevice) -> None:
        self.opened = opened
        self.memory = opened.memory
        self.pool = opened.memory.pool
        self.waiting: list[tuple[int, int, BufferJob]] = []  # for memory: a heap by seniority
        self.eviction = Eviction(opened.memory)
        self.underway = 0  # allocations and spills under way, which `grant_waiting` waits for
        self.ceiling = -1  # what the pool may reserve during this shortage; -1 outside one
        self.thrift = GENEROUS  # of the first job that waits

    def bring(self, job: BufferJob) -> bool:
        """Return whether the job can run now. If not, it waits for something, and comes back."""
        follow_moves(job)
        if job.waiting:
            return False
        if job.pinned is None:
            if job.gated() or not self._grant(job, _GENEROUS):
                job.waiting += 1
                heappush(self.waiting, (job.seniority(), job.id, job))
                return False
            follow_moves(job)  # of what its new replicas have absorbed
        if not job.waiting:
            fetch(job)
        if job.waiting:
            return False
        for position in range(len(job.spans)):
            span, access = job.spans[position], job.accesses[position]
            if access.writes and not access.remote and span.resource.sole is None:
                span.resource.written(span.replica(self.memory), span.lo, span.hi)
                job.in_demand |= span.resource.taken is not None
        return True

    def grant_waiting(self) -> bool:
        """Find memory for the waiting jobs, in order. Returns whether anything has gone on."""
        waiting, progress = self.waiting, False
        while waiting and not self.underway:
            job = waiting[0][2]
            if self.opened.halt is not None:
                job.fail(self.opened.halt)
            if job.error is None and not self._grant(job, self.thrift):
                if self._make_room(job):
                    progress = True  # a spill, perhaps, which is yet to be sent
                    continue
                break
            heappop(waiting)
            if job.record is not None:
                job.record.memory += job.record.lapse(perf_counter())
            job.unblock()
            self.ceiling, self.thrift, self.opened.gate, progress = -1, GENEROUS, 0, True
        return progress

    def _place(self, job: BufferJob, thrift: int) -> Placement:
        placement = Placement(self.memory, thrift)
        for resource, ranges in job.needs().items():
            placement.add(resource, ranges)
        if len(placement.parts) > 1:
            placement.parts.sort(key=_size, reverse=True)
        return placement

    def _take(self, placement: Placement, blocks: list[Block]) -> list[int]:
        """Fill `blocks` from the pool. Returns the sizes that it lacks."""
        lacking = []
        for part in placement.parts:
            block = self.pool.take(part.room(self.memory))
            if block is None:
                lacking.append(self.pool.round(part.room(self.memory)))
            else:
                blocks.append(block)
        return lacking

    def _grant(self, job: BufferJob, thrift: int) -> bool:
        blocks: list[Block] = []
        try:
            placement = self._place(job, thrift)
            enough = not _is_held_up(placement) and not self._take(placement, blocks)
        except JOB_ERRORS:
            enough = False  # `_make_room` meets the error again, or finds it gone
        if not enough:
            for block in blocks:
                self.pool.give(block)
            return False
        job.grant()
        for replica in placement.kept:
            job.pin(replica)
        for position in range(len(blocks)):
            self._make(job, placement.parts[position], blocks[position])
        return True

    def _make(self, job: BufferJob, part: Part, block: Block) -> None:
        resource = cast("Resource", part.storage)
        replica = Replica(resource, self.memory, block, part.origin, part.end)
        replica.lo, replica.hi = part.lo, part.hi
        job.pin(resource.add(replica))
        if not part.absorbed:
            return
        found = []
        for old in part.absorbed:
            old.hidden = True
            found += [(old, lo, hi) for lo, hi in old.valid.all()]
            if not old.valid:
                resource.drop(old)
        if found:  # if this fails, they stay as the sources of their bytes
            Move("move", job, self.opened, resource, found, replica).launch()

    def _make_room(self, job: BufferJob) -> bool:
        """Take the cheapest step towards room for `job`. Returns False if there is only waiting."""
        try:
            if self.ceiling < 0:
                self.ceiling = min(self.opened.limit, self.opened.logical.budget())
                job.check_fit(self.ceiling)
            placement = self._place(job, self.thrift)
            if _is_held_up(placement):
                self.opened.gate = self.waiting[0][0]
                return False
            fits = max([0] + [_size(part) for part in placement.parts]) <= self.memory.largest
            if fits and self._grow(job, placement):
                return True
            share = _GENEROUS_SHARE if self.thrift == GENEROUS else 1.0
            excessive = not fits or placement.total() > share * self.ceiling
            spills = self.thrift != GENEROUS and placement.absorbed()
            if excessive and self.thrift != EXACT and not spills:
                self.thrift += 1
                return True
            return self._evict(job, placement)
        except JOB_ERRORS as error:
            job.fail(to_keep(error, job.name))
            return True

    def _grow(self, job: BufferJob, placement: Placement) -> bool:
        pool = self.pool
        blocks: list[Block] = []
        try:
            lacking = self._take(placement, blocks)
            if not lacking:
                return True
            slack = self.ceiling - pool.reserved + pool.idle() - sum(lacking)
            if slack < 0:
                return False
            # Empty chunks are kept for reuse, but not without end when sizes keep changing.
            surplus = pool.trim(min(slack, max(pool.used, 4 * pool.chunk_bytes)))
        finally:
            for block in blocks:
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

    def _evict(self, job: BufferJob, placement: Placement) -> bool:
        self.opened.gate = self.waiting[0][0]
        needed, absorbed = placement.lacking(), placement.absorbed()
        if absorbed and self.thrift != GENEROUS:  # there is no room for both them and a larger one
            for replica in absorbed:
                self._spill(job, replica)
            return True
        # The job's own buffers go last: that helps only where they have fragmented the pool, or
        # are larger than the parts of them that it needs.
        for keep in ({*placement.kept, *absorbed}, ()):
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
        if self.thrift != EXACT:
            self.thrift += 1
            return True
        raise job.too_large(needed, self.ceiling)

    def _spill(self, job: BufferJob, replica: Replica) -> None:
        """Copy to the host what only `replica` holds, which makes it a spare. Drop it if it is."""
        resource = cast("Resource | None", replica.storage())
        if resource is None:  # the collector has just found it unused
            return
        found = [(replica, lo, hi) for lo, hi in resource.only_in(replica)]
        if not found:
            resource.drop(replica)
            return

        def arrive(move: BaseJob) -> None:
            self.underway -= 1
            if move.error is not None:
                job.fail(move.error)

        move = Move("spill", job, self.opened, resource, found, resource.host_replica())
        move.then = arrive
        self.underway += 1
        move.launch()


def _is_held_up(placement: Placement) -> bool:
    """A replica cannot be absorbed while a job uses it."""
    for part in placement.parts:
        for replica in part.absorbed:
            if replica.pins:
                return True
    return False

"""The jobs that take bytes to or from the host, or from wherever they are."""

from __future__ import annotations

from gpuq.device import commands
from gpuq.memory import transfer
from gpuq.memory.borrows import ArrayBorrow, borrows
from gpuq.memory.storage import DeviceMemory
from gpuq.memory.transfer import Extent, Piece
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.fairness import FairQueue
from gpuq.scheduler.core.job import PoolName
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.commands import CopyJob
from gpuq.scheduler.jobs.operands import FETCH, REPLACE, Span, Staged

_FETCHES = (FETCH,)


class TransferJob(BufferJob):
    """A large upload or download, or a copy from wherever the source is. Workers run it."""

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
        self.foreign = 0  # the bytes that were not on its device

    def describe(self) -> tuple[str, int]:
        if isinstance(self.source, ArrayBorrow):
            return "upload", self.nbytes
        return "download" if isinstance(self.target, ArrayBorrow) else "copy", self.nbytes

    def reserve(self) -> None:
        for end in (self.source, self.target):
            if isinstance(end, ArrayBorrow):
                borrows.hold(end)

    def start(self) -> bool:
        source, target = self.source, self.target
        if self.error is not None:
            return True
        if isinstance(source, ArrayBorrow):
            steps = transfer.from_array(source.view, self._destination())
        elif isinstance(target, ArrayBorrow):
            steps = transfer.into_array(self._pieces(), target.view)
        else:
            steps = transfer.between_extents(self._pieces(), self._destination())
        pool: PoolName = "upload" if isinstance(source, ArrayBorrow) else "download"
        return not self.owner.offload(self, pool, steps, self.pinned or [])

    def clone(self) -> TransferJob:
        assert isinstance(self.target, Span) and self.source is not None
        source = self.source
        if isinstance(source, ArrayBorrow):
            source = ArrayBorrow(source.array, False, source.label, None)
        return TransferJob(self.opened, self.label, source, self.target)

    def release(self) -> None:
        source, target = self.source, self.target
        self.source = self.target = None
        for end in (source, target):
            if isinstance(end, ArrayBorrow):
                borrows.release(end)
        if self.sent and self.error is None:
            if isinstance(source, ArrayBorrow):
                self.device.bytes_uploaded += self.nbytes
            elif isinstance(target, ArrayBorrow):
                self.device.bytes_downloaded += self.nbytes
            elif source is not None:
                self.device.bytes_moved += self.foreign

    def _destination(self) -> Extent:
        assert isinstance(self.target, Span)
        return Extent.of(self.target.replica(self.opened.memory), self.target.lo)

    def _pieces(self) -> list[Piece]:
        span = self.source
        assert isinstance(span, Span)
        near = self.opened.memory if isinstance(self.target, Span) else None
        pieces = []
        for replica, lo, hi in span.resource.sources(span.lo, span.hi, near):
            self.pin(replica)
            self.foreign += 0 if replica.memory is self.opened.memory else hi - lo
            pieces.append(Piece(lo - span.lo, hi - lo, Extent.of(replica, lo)))
        return pieces


class DownloadJob(CopyJob):
    """A small download, by way of a staging slot. It reads the bytes where they are at its turn.

    Those on its device go by a command. Workers fetch any others, so that a spilled buffer need not
    come back for it. One that is spilled already waits for no queue, and workers fetch it all.
    """

    def __init__(self, opened: OpenDevice, label: str, source: Span, borrow: ArrayBorrow) -> None:
        staged = Staged(borrow, borrow.nbytes, False)
        self.init_copy(opened, label, [source], _FETCHES, [staged], source, staged)
        self.local: list[tuple[int, int]] | None = None  # what commands copy, unless that is all

    def fair_queue(self, priority: int) -> FairQueue | None:
        span = self.spans[0]
        return None if None in span.resource.replicas else CopyJob.fair_queue(self, priority)

    def admit(self) -> bool:
        if self.admitted:  # back from the workers
            return True
        if not BufferJob.admit(self):
            return False
        assert self.flow is not None
        span, memory, queued = self.spans[0], self.opened.memory, self.flow.fair_queue.ordered
        if self.error is not None or (queued and self.pinned and span.resource.sole is not None):
            return True
        self.local, pieces = [], []
        for replica, lo, hi in span.resource.sources(span.lo, span.hi, memory if queued else None):
            self.pin(replica)
            if queued and replica.memory is memory:  # where its producer may still be running
                self.local.append((lo, hi))
            else:
                pieces.append(Piece(lo - span.lo, hi - lo, Extent.of(replica, lo)))
        staged = self.target
        steps = transfer.between_extents(pieces, Extent(staged.slot.address))
        if self.owner.offload(self, "download", steps, self.pinned or []):
            self.waiting += 1
        return not self.waiting

    def resume(self) -> bool:
        if self.local:
            self.unblock()
        else:
            self.sent, self.producer, self.producers = True, None, None
        return self.sent

    def begun(self) -> bool:
        return self.admitted

    def pack(self, memory: DeviceMemory, parts: list[bytes]) -> None:
        if self.local is None:
            CopyJob.pack(self, memory, parts)
            return
        assert self.target is not None
        span, (slot, start) = self.spans[0], self.target.locate(memory)
        for lo, hi in self.local:
            buffer, offset = span.locate(memory)
            skipped = lo - span.lo
            parts.append(commands.copy(buffer, offset + skipped, slot, start + skipped, hi - lo))

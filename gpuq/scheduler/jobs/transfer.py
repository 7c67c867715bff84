"""The jobs that take bytes to or from the host, or from wherever they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuq.memory import bounce
from gpuq.memory.borrows import ArrayBorrow, Borrows, borrows
from gpuq.memory.storage import DeviceMemory, Replica
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.fairness import FairQueue
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.chunks import Chunk, Transfer
from gpuq.scheduler.jobs.commands import Command, copy_command
from gpuq.scheduler.jobs.operands import FETCH, REPLACE, Clones, Span, Staged
from gpuq.scheduler.jobs.routes import Piece, Place, in_array, in_replica

_borrows: Borrows = borrows
_FETCHES, _REPLACES, _COPIES = (FETCH,), (REPLACE,), (FETCH, REPLACE)


class TransferJob(Transfer):
    """An upload, a download or a copy. It reads a buffer's bytes wherever they are at its turn.

    So a spilled buffer need not come back for it. A small download goes by way of a `Staged`.
    """

    def __init__(
        self,
        opened: OpenDevice,
        label: str,
        source: Span | ArrayBorrow,
        target: Span | ArrayBorrow | Staged,
    ) -> None:
        self.source: Any = source  # these two until it is released
        self.target: Any = target
        if not isinstance(source, Span):
            assert isinstance(target, Span)
            self.init_transfer(opened, label, [target], _REPLACES, None)
        elif isinstance(target, Span):
            self.init_transfer(opened, label, [source, target], _COPIES, None)
        else:
            arrays = [target] if isinstance(target, Staged) else None
            self.init_transfer(opened, label, [source], _FETCHES, arrays)
        span: Span = self.spans[0]
        self.nbytes = span.hi - span.lo
        self.foreign = 0  # the bytes that were not on its device
        self.leads = True

    def describe(self) -> tuple[str, int]:
        if isinstance(self.source, ArrayBorrow):
            return "upload", self.nbytes
        return "copy" if isinstance(self.target, Span) else "download", self.nbytes

    def fair_queue(self, priority: int) -> FairQueue | None:
        """A short download lines up behind its producers, so that it can go in their batch."""
        if isinstance(self.target, Span) or self.nbytes > bounce.CHUNK_BYTES:
            return None
        span: Span = self.spans[0]
        if None in span.resource.replicas:
            return None
        if self.arrays is None and (self.device.info.unified_memory or not span.resource.users):
            return None
        self.estimate = self.opened.down.estimates.of_copy(self.nbytes)
        return Command.fair_queue(self, priority)

    def reserve(self) -> None:
        if isinstance(self.source, ArrayBorrow):
            if not self.source.covered:
                _borrows.hold(self.source)
        elif isinstance(self.target, ArrayBorrow):
            _borrows.hold(self.target)
        else:
            Command.reserve(self)

    def admit(self) -> bool:
        if self.admitted:
            return Transfer.admit(self)
        if not BufferJob.admit(self):
            return False
        if self.error is not None or not self.nbytes:
            return True
        behind = self.flow.fair_queue.ordered
        if behind and self.arrays is not None and self._is_local():
            return True  # most downloads are this: one command, which goes at once
        self.begin(self._pieces(behind), self.nbytes)
        if behind:
            self.go_with_batch()
        else:
            self.feed(None)
        return behind

    def pack(self, memory: DeviceMemory, parts: list[Any]) -> None:
        if self.grain:
            Chunk.pack(self, memory, parts)
        elif self.nbytes:
            parts.append(copy_command(memory, self.source, self.target, self.nbytes))

    def clone(self, clones: Clones) -> TransferJob:
        source = self.source
        if isinstance(source, ArrayBorrow):
            source = ArrayBorrow(source.array, False, source.label, None)
        else:
            source = source.clone(clones)
        return TransferJob(self.opened, self.label, source, self.target.clone(clones))

    def release(self) -> None:
        source, target = self.source, self.target
        self.source = self.target = None
        ran = self.sent and self.error is None
        if isinstance(source, ArrayBorrow):
            _borrows.release(source)
            self.device.bytes_uploaded += self.nbytes if ran else 0
        elif isinstance(target, ArrayBorrow):
            _borrows.release(target)
            self.device.bytes_downloaded += self.nbytes if ran else 0
        elif isinstance(target, Span):
            self.device.bytes_moved += self.foreign if ran else 0
        else:
            Command.release(self)

    def _is_local(self) -> bool:
        span: Span = self.source
        sole = span.resource.sole
        return sole is not None and sole.memory is self.opened.memory and bool(self.pinned)

    def _pieces(self, behind: bool) -> list[Piece]:
        """`behind` says that its producers may still be running."""
        goal, memory = self._destination(), self.opened.memory
        if isinstance(self.source, ArrayBorrow):
            return [Piece(in_array(self.source), goal, self.nbytes)]
        span: Span = self.source
        near = memory if behind or isinstance(self.target, Span) else None
        pieces = []
        for replica, lo, hi in span.resource.sources(span.lo, span.hi, near):
            if replica not in (self.pinned or ()):
                self.pin(replica)
            origin = self.place(replica, lo)
            if replica.memory is not memory:
                self.foreign += hi - lo
            elif behind:
                origin.address = 0  # so that the device reads it, in order
            pieces.append(Piece(origin, goal.shifted(lo - span.lo), hi - lo))
        return pieces

    def _destination(self) -> Place:
        if isinstance(self.target, ArrayBorrow):
            return in_array(self.target)
        if isinstance(self.target, Staged):
            slot = self.target.slot
            assert slot is not None
            return Place(slot.address, self.opened, slot.buffer, slot.offset)
        span: Span = self.target
        return in_replica(span.replica(self.opened.memory), self.opened, span.lo)


class Move(Transfer):
    """Copies the `found` ranges of a resource to its replica `target`, for the sake of `cause`.

    `then` runs under the lock as it retires.
    """

    def __init__(
        self,
        kind: str,
        cause: BufferJob,
        found: list[tuple[Replica, int, int]],
        target: Replica,
        then: Callable[[BaseJob], None],
    ) -> None:
        self.init_transfer(cause.opened, f"{kind} for {cause.name}", [], (), None)
        assert cause.stream is not None and cause.flow is not None
        self.kind = kind
        self.then: Callable[[BaseJob], None] | None = then
        self.nbytes = sum([hi - lo for _, lo, hi in found])
        self.lo = min([lo for _, lo, _ in found])
        self.hi = max([hi for _, _, hi in found])
        self.stream, self.flow = cause.stream, cause.flow
        self.internal, self.counted, self.admitted = True, False, True
        cause.owner.spawn(self, cause)
        self.pinned = [target, *{replica for replica, _, _ in found}]
        for replica in self.pinned:
            replica.pins += 1  # which is no use of it, as far as eviction goes
        pieces = [
            Piece(self.place(replica, lo), self.place(target, lo), hi - lo)
            for replica, lo, hi in found
        ]
        self.begin(pieces, self.nbytes)
        self.feed(None)

    def describe(self) -> tuple[str, int]:
        return self.kind, self.nbytes

    def leave(self) -> None:
        Chunk.leave(self)
        then, self.then = self.then, None
        if then is not None:
            then(self)

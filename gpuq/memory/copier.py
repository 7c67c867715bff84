"""The host's queue: batches of copies, which threads share in pieces and finish tick by tick."""

from __future__ import annotations

import os
import threading
from _queue import Empty, SimpleQueue  # gevent replaces the one in `queue`
from time import perf_counter
from typing import TYPE_CHECKING, TypeAlias

from gpuq.device.queue import COMPILED
from gpuq.memory import raw
from gpuq.memory.layout import Layout

if TYPE_CHECKING or COMPILED:
    from gpuq.memory._copier import Copier

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# One thread copies 8 GB/s, and eight about 25. More only contend for memory.
THREADS = max(1, min(8, _CORES // 2))
# A sleeping thread can take this long to wake, in a virtual machine. With few cores, spinning would
# take one from the caller or the driver.
_SPIN_SECONDS = 300e-6 if _CORES >= 8 else 0.0
# The compiled ring has room for this many batches of this many copies, in 17 pieces each.
MOST_BATCHES, MOST_COPIES = 8, 16
_LEAST_PIECE_BYTES = 64 << 10
_HUGE_PAGE_BYTES = 2 << 20
# Interpreted, a copy up to this size takes less time than it takes to hand it to a thread.
_AT_ONCE_BYTES = 512 << 10

# The target, the source, the bytes, the bytes of a piece, and the layout of an end that has one.
Copy: TypeAlias = tuple[int, int, int, int, Layout | None]


def piece_bytes(nbytes: int) -> int:
    """How finely to cut a transfer of that size, so that each thread gets a piece or two."""
    size = _LEAST_PIECE_BYTES
    while size < _HUGE_PAGE_BYTES and 16 * size < nbytes:
        size *= 2
    return size


def new_copier() -> Copier | PythonCopier:
    return Copier(_SPIN_SECONDS) if COMPILED else PythonCopier()


class _Batch:
    def __init__(self, count: int) -> None:
        self.count = count
        self.times: list[tuple[float, float]] = []  # of the pieces that have run
        self.error: MemoryError | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()


class PythonCopier:
    """What _copier.c does. Its threads take the GIL between pieces.

    One thread at a time may submit, and one may wait. A batch's copies may run in any order.
    """

    def __init__(self) -> None:
        self._pieces: SimpleQueue[tuple[_Batch, Copy] | None] = SimpleQueue()
        self._batches: dict[int, _Batch] = {}
        self._tick = self._completed = 0

    def serve(self) -> None:
        """Copy on this thread, until the copier is closed."""
        while self._run(self._pieces.get()):
            pass
        self._pieces.put(None)  # for the next thread

    def submit(self, copies: list[Copy]) -> int:
        """Returns the batch's tick. Keep `copies`, and the memory that they name, until its end."""
        step = _HUGE_PAGE_BYTES
        pieces = [
            (target + at, source + at, min(step, nbytes - at), step, layout)
            for target, source, nbytes, _, layout in copies
            for at in range(0, nbytes, step)
        ]
        batch = self._batches[self._tick + 1] = _Batch(len(pieces))
        self._tick += 1
        short = sum([piece[2] for piece in pieces]) <= _AT_ONCE_BYTES
        for piece in pieces:
            (self._run if short else self._pieces.put)((batch, piece))
        return self._tick

    def completed(self) -> int:
        """The last tick that has finished, with all before it."""
        while (batch := self._batches.get(self._completed + 1)) and len(batch.times) == batch.count:
            self._completed += 1
        return self._completed

    def assist(self) -> None:
        """Copy one short piece on this thread. Here, `submit` has done so."""

    def wait(self, tick: int, seconds: float) -> bool:
        """For the oldest batch. It takes pieces itself, so the queue moves with no other thread."""
        batch = self._batches.get(tick)
        try:
            while batch and batch.unfinished.locked():
                if not self._run(self._pieces.get_nowait()):
                    self.close()
                    break
        except Empty:
            if batch and batch.unfinished.acquire(timeout=seconds):
                batch.unfinished.release()
        return not batch or not batch.unfinished.locked()

    def times(self, tick: int) -> tuple[float, float, float]:
        """Once for each finished batch: its start and end, and the seconds of all its pieces."""
        batch = self._batches.pop(tick)
        if batch.error is not None:
            raise batch.error
        starts, ends = zip(*batch.times, strict=True)
        return min(starts), max(ends), sum(ends) - sum(starts)

    def close(self) -> None:
        self._pieces.put(None)

    def _run(self, piece: tuple[_Batch, Copy] | None) -> bool:
        if piece is None:
            return False
        batch, (target, source, nbytes, _, layout) = piece
        began = perf_counter()
        try:
            (raw.copy if layout is None else layout.copy)(target, source, nbytes)
        except MemoryError as error:
            batch.error = error
        mine = began, perf_counter()
        batch.times.append(mine)
        if len(batch.times) == batch.count and batch.times[-1] is mine:
            batch.unfinished.release()
        return True

"""Moving bytes between any two places, in steps that threads can take side by side.

A step is plain blocking code. Nothing here pipelines on purpose: while one thread waits for its
DMA, the others are copying, so the bus and the cores stay busy together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuq._errors import DeviceLostError, GpuqError
from gpuq.device import commands
from gpuq.device.memory import Allocation
from gpuq.device.queue import Submission
from gpuq.memory import raw
from gpuq.memory.pages import Pages
from gpuq.memory.raw import Array
from gpuq.memory.storage import DeviceMemory, Replica

# Each thread stages this much at a time, which is all the staging memory that it ever holds.
CHUNK_BYTES = 8 << 20
# A smaller move is cut finer, to use several threads. Below this, they mostly wait for the GIL.
_LEAST_STEP_BYTES = 2 << 20
# With no copy to overlap, longer steps waste less of the bus between submissions.
_PINNED_STEP_BYTES = 64 << 20

TransferStep: TypeAlias = Callable[["BounceBuffer"], None]


class TransferLostError(Exception):
    """Says which of a move's devices has failed."""

    def __init__(self, memory: DeviceMemory, error: GpuqError) -> None:
        self.memory = memory
        self.error = error


class Extent(NamedTuple):
    """The start of some contiguous bytes: by `address` for the host, by `buffer` for `memory`."""

    address: int = 0
    pages: Pages | None = None
    memory: DeviceMemory | None = None
    buffer: int = 0
    offset: int = 0

    @classmethod
    def of(cls, replica: Replica, start: int) -> Extent:
        block = replica.block
        if block is None:
            assert replica.array is not None
            return cls(raw.locate(replica.array)[0] + start)
        mapped = block.allocation.address
        whole = cls(
            mapped and mapped + block.start, None, replica.memory, block.buffer, block.offset
        )
        return whole.shifted(start)

    def shifted(self, by: int) -> Extent:
        address = self.address and self.address + by
        return Extent(address, self.pages, self.memory, self.buffer, self.offset + by)

    def seen_from(self, memory: DeviceMemory) -> tuple[int, int] | None:
        """The VkBuffer and offset at which that device reaches these bytes, if it can."""
        if self.memory is memory:
            return self.buffer, self.offset
        if self.pages is not None and (allocation := memory.imports.reach(self.pages)):
            return allocation.buffer, self.address - self.pages.address
        return None


class Piece(NamedTuple):
    """`nbytes` at `extent`, which are the bytes from `start` on of what is being moved."""

    start: int
    nbytes: int
    extent: Extent


class BounceBuffer:
    """One thread's staging memory."""

    def __init__(self) -> None:
        self._pages: Pages | None = None
        self._own: dict[DeviceMemory, Allocation] = {}

    def shared(self, nbytes: int = CHUNK_BYTES) -> Extent:
        if self._pages is None or self._pages.nbytes < nbytes:
            self._pages = Pages(max(nbytes, CHUNK_BYTES))
        return Extent(self._pages.address, self._pages)

    def near(self, memory: DeviceMemory) -> Extent:
        """A chunk that both the host and `memory` reach; other devices too, where they import."""
        if memory not in self._own:
            if self.shared().seen_from(memory):
                return self.shared()
            self._own[memory] = memory.device.allocate(CHUNK_BYTES, host=True)
        allocation = self._own[memory]
        return Extent(allocation.address, None, memory, allocation.buffer)


def move(source: Extent, target: Extent, nbytes: int, bounce: BounceBuffer) -> None:
    """Copy by the shortest way there is, and return when the bytes have arrived."""
    if source.address and target.address:
        raw.copy(target.address, source.address, nbytes)
        return
    memory = target.memory if source.address else source.memory
    assert memory is not None
    origin, goal = source.seen_from(memory), target.seen_from(memory)
    if origin and goal:
        Dma(memory, commands.copy(*origin, *goal, nbytes), bool(source.address))(bounce)
        return
    between = bounce.near(memory)
    for start in range(0, nbytes, CHUNK_BYTES):
        length = min(CHUNK_BYTES, nbytes - start)
        move(source.shifted(start), between, length, bounce)
        move(between, target.shifted(start), length, bounce)


class Dma:
    """A step that one device does by itself, and that can so begin before a thread has woken."""

    def __init__(self, memory: DeviceMemory, command: bytes, upward: bool) -> None:
        self._memory = memory
        self._queue = memory.device.transfer[0 if upward else -1]
        self._batch = command + commands.BARRIER_END
        self._submission: Submission | None = None
        self._error: GpuqError | None = None

    def begin(self) -> None:
        """Returns at once. An error is kept for the thread that takes the step."""
        if self._submission is None and self._error is None:
            try:
                self._submission = self._queue.submit(self._batch)
            except GpuqError as error:
                self._error = error

    def __call__(self, _: BounceBuffer) -> None:
        self.begin()
        if self._submission is None:
            assert self._error is not None
            lost = isinstance(self._error, DeviceLostError)
            raise TransferLostError(self._memory, self._error) if lost else self._error
        try:
            while not self._queue.wait(self._submission.tick, 0.25):
                if self._memory.lost is not None:
                    raise DeviceLostError(str(self._memory.lost))
        except GpuqError as error:  # a device that cannot say whether it is done is as good as lost
            raise TransferLostError(self._memory, error) from None
        self._queue.release(self._submission)


def between_extents(pieces: list[Piece], target: Extent) -> Iterator[TransferStep]:
    for start, nbytes, source in pieces:
        stride = min(max(nbytes >> 2 & -4096, _LEAST_STEP_BYTES), CHUNK_BYTES)
        pages, memory = source.pages or target.pages, source.memory or target.memory
        direct = None
        if pages and memory and not (source.address and target.address):
            stride = _PINNED_STEP_BYTES
            direct = memory if memory.imports.reached(pages) else None
        for at in range(0, nbytes, stride):
            origin, goal = source.shifted(at), target.shifted(start + at)
            length = min(stride, nbytes - at)
            if direct and (here := origin.seen_from(direct)) and (there := goal.seen_from(direct)):
                yield Dma(direct, commands.copy(*here, *there, length), bool(source.address))
            else:
                yield partial(move, origin, goal, length)


def from_array(array: Array, target: Extent) -> Iterator[TransferStep]:
    """The steps that put `array` at `target`, in C order and native byte order."""
    if source := _plain(array):
        return between_extents([Piece(0, array.nbytes, source)], target)
    return (partial(_gather, part, target.shifted(start)) for start, part in _split(array, 0))


def into_array(pieces: list[Piece], array: Array) -> Iterator[TransferStep]:
    if target := _plain(array):
        return between_extents(pieces, target)
    return (partial(_scatter, pieces, start, part) for start, part in _split(array, 0))


def _plain(array: Array) -> Extent | None:
    address, _, contiguous, _ = raw.locate(array)
    plain = contiguous and raw.native(array.dtype) is array.dtype
    return Extent(address, Pages.under(array)) if plain else None


def _split(array: Array, start: int) -> Iterator[tuple[int, Array]]:
    """Slices of about a chunk, each one run of the array's C order, with where that run starts."""
    if array.nbytes <= CHUNK_BYTES or array.size == 1:
        yield start, array
        return
    row = array.nbytes // len(array)
    if row > CHUNK_BYTES:
        for i in range(len(array)):
            yield from _split(array[i, ...], start + i * row)
    else:
        rows = CHUNK_BYTES // row
        for i in range(0, len(array), rows):
            yield start + i * row, array[i : i + rows]


def _gather(part: Array, target: Extent, bounce: BounceBuffer) -> None:
    staged = bounce.shared(part.nbytes)
    np.copyto(raw.view(staged.address, part), part)
    move(staged, target, part.nbytes, bounce)


def _scatter(pieces: list[Piece], start: int, part: Array, bounce: BounceBuffer) -> None:
    staged = bounce.shared(part.nbytes)
    for piece in pieces:
        lo, hi = max(start, piece.start), min(start + part.nbytes, piece.start + piece.nbytes)
        if lo < hi:
            source = piece.extent.shifted(lo - piece.start)
            move(source, staged.shifted(lo - start), hi - lo, bounce)
    np.copyto(part, raw.view(staged.address, part))

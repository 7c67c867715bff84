"""Moving bytes between any two places, in steps that threads can take side by side.

A step is plain blocking code. Nothing here pipelines on purpose: while one thread waits for its
DMA, the others are copying, so the bus and the cores stay busy together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from gpuq._device import commands
from gpuq._errors import DeviceLostError, GpuqError
from gpuq._memory import raw
from gpuq._memory.pages import Pages
from gpuq._memory.raw import Array
from gpuq._memory.storage import Place, Replica

if TYPE_CHECKING:
    from gpuq._device import Memory

# Each thread stages this much at a time, which is all the staging memory that it ever holds.
CHUNK_BYTES = 4 << 20
# With no copy to overlap, longer steps waste less of the bus between submissions.
_PINNED_STEP_BYTES = 32 << 20

Step: TypeAlias = Callable[["Scratch"], None]


class PlaceLostError(Exception):
    """Says which of a move's devices has failed."""

    def __init__(self, place: Place, error: GpuqError) -> None:
        self.place = place
        self.error = error


class Extent(NamedTuple):
    """The start of some contiguous bytes: by `address` for the host, by `buffer` for `place`."""

    address: int = 0
    pages: Pages | None = None
    place: Place | None = None
    buffer: int = 0
    offset: int = 0

    @classmethod
    def of(cls, replica: Replica, start: int) -> Extent:
        block = replica.block
        if block is None:
            assert replica.array is not None
            return cls(raw.locate(replica.array)[0] + start)
        mapped = block.memory.address
        whole = cls(
            mapped and mapped + block.start, None, replica.place, block.buffer, block.offset
        )
        return whole.shifted(start)

    def shifted(self, by: int) -> Extent:
        address = self.address and self.address + by
        return Extent(address, self.pages, self.place, self.buffer, self.offset + by)

    def seen_from(self, place: Place) -> tuple[int, int] | None:
        """The VkBuffer and offset at which that device reaches these bytes, if it can."""
        if self.place is place:
            return self.buffer, self.offset
        if self.pages is not None and (memory := place.imports.reach(self.pages)):
            return memory.buffer, self.address - self.pages.address
        return None


class Piece(NamedTuple):
    """`nbytes` at `extent`, which are the bytes from `start` on of what is being moved."""

    start: int
    nbytes: int
    extent: Extent


class Scratch:
    """One thread's staging memory."""

    def __init__(self) -> None:
        self._pages: Pages | None = None
        self._own: dict[Place, Memory] = {}

    def shared(self, nbytes: int = CHUNK_BYTES) -> Extent:
        if self._pages is None or self._pages.nbytes < nbytes:
            self._pages = Pages(max(nbytes, CHUNK_BYTES))
        return Extent(self._pages.address, self._pages)

    def near(self, place: Place) -> Extent:
        """A chunk that both the host and `place` reach; other devices too, where they import."""
        if place not in self._own:
            if self.shared().seen_from(place):
                return self.shared()
            self._own[place] = place.device.allocate(CHUNK_BYTES, host=True)
        memory = self._own[place]
        return Extent(memory.address, None, place, memory.buffer)


def move(source: Extent, target: Extent, nbytes: int, scratch: Scratch) -> None:
    """Copy by the shortest way there is, and return when the bytes have arrived."""
    if source.address and target.address:
        raw.copy(target.address, source.address, nbytes)
        return
    place = target.place if source.address else source.place
    assert place is not None
    origin, goal = source.seen_from(place), target.seen_from(place)
    if origin and goal:
        _dma(place, commands.copy(*origin, *goal, nbytes), upward=bool(source.address))
        return
    between = scratch.near(place)
    for start in range(0, nbytes, CHUNK_BYTES):
        length = min(CHUNK_BYTES, nbytes - start)
        move(source.shifted(start), between, length, scratch)
        move(between, target.shifted(start), length, scratch)


def _dma(place: Place, command: bytes, upward: bool) -> None:
    queue, submission = place.device.transfer[0 if upward else -1], None
    try:
        submission = queue.submit(command + commands.BARRIER_END)
        while not queue.wait(submission.tick, 0.25):
            if place.lost is not None:
                raise DeviceLostError(str(place.lost))
    except GpuqError as error:
        # A device that cannot say whether it has finished is as good as lost.
        if submission is not None or isinstance(error, DeviceLostError):
            raise PlaceLostError(place, error) from None
        raise
    queue.release(submission)


def between_extents(pieces: list[Piece], target: Extent) -> Iterator[Step]:
    for start, nbytes, source in pieces:
        direct = (source.pages or target.pages) and not (source.address and target.address)
        stride = _PINNED_STEP_BYTES if direct else CHUNK_BYTES
        for at in range(0, nbytes, stride):
            length = min(stride, nbytes - at)
            yield partial(move, source.shifted(at), target.shifted(start + at), length)


def from_array(array: Array, target: Extent) -> Iterator[Step]:
    """The steps that put `array` at `target`, in C order and native byte order."""
    if source := _plain(array):
        return between_extents([Piece(0, array.nbytes, source)], target)
    return (partial(_gather, part, target.shifted(start)) for start, part in _split(array, 0))


def into_array(pieces: list[Piece], array: Array) -> Iterator[Step]:
    if target := _plain(array):
        return between_extents(pieces, target)
    return (partial(_scatter, pieces, start, part) for start, part in _split(array, 0))


def _plain(array: Array) -> Extent | None:
    address, contiguous, _ = raw.locate(array)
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


def _gather(part: Array, target: Extent, scratch: Scratch) -> None:
    staged = scratch.shared(part.nbytes)
    np.copyto(raw.view(staged.address, part), part)
    move(staged, target, part.nbytes, scratch)


def _scatter(pieces: list[Piece], start: int, part: Array, scratch: Scratch) -> None:
    staged = scratch.shared(part.nbytes)
    for piece in pieces:
        lo, hi = max(start, piece.start), min(start + part.nbytes, piece.start + piece.nbytes)
        if lo < hi:
            source = piece.extent.shifted(lo - piece.start)
            move(source, staged.shifted(lo - start), hi - lo, scratch)
    np.copyto(part, raw.view(staged.address, part))

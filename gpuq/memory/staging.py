"""Mapped host memory for small arrays, which kernels and copies use directly."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuq.device import commands

if TYPE_CHECKING:
    from gpuq.device import LogicalDevice, Memory

# The largest array that is copied during the call: about 30 µs at one thread's 8 GB/s.
SMALL_BYTES = 256 << 10
# Slots are cut from slabs on the caller's thread, so a slab must be quick to allocate. Slabs double
# from here as a size is used more, which keeps their number far below the driver's limit.
_FIRST_SLAB_BYTES = 256 << 10
_LARGEST_SLAB_BYTES = 4 << 20
# What an idle device keeps. A burst gives back the rest.
KEEP_BYTES = 32 << 20


class Slot:
    """Room for one array. Its size is a power of two."""

    def __init__(self, shelf: Shelf, memory: Memory, start: int) -> None:
        self.shelf = shelf
        self.address = memory.address + start
        self.buffer, self.offset = memory.window(start, shelf.size)
        self.described = -1
        self.packed = b""

    def descriptor(self, nbytes: int) -> bytes:
        if nbytes != self.described:
            self.packed = commands.descriptor(self.buffer, self.offset, nbytes)
            self.described = nbytes
        return self.packed


class Shelf:
    """The slots of one size."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free: list[Slot] = []
        self.slots: list[tuple[Memory, Slot]] = []
        self.slabs: list[Memory] = []
        self.uncut = 0  # bytes of the last slab that are in no slot yet


class Staging:
    def __init__(self, device: LogicalDevice) -> None:
        self.device = device
        self.reserved = 0
        self.shelves = [Shelf(device.alignment)]
        while self.shelves[-1].size < SMALL_BYTES:
            self.shelves.append(Shelf(2 * self.shelves[-1].size))

    def take(self, nbytes: int) -> Slot:
        for shelf in self.shelves:
            if shelf.size >= nbytes:
                return shelf.free.pop() if shelf.free else self._cut(shelf)
        raise AssertionError(f"{nbytes} bytes are too many to stage")

    def give(self, slot: Slot) -> None:
        slot.shelf.free.append(slot)

    def trim(self) -> list[Memory]:
        """Forget the slabs of every size that is out of use. Returns them, to be freed."""
        slabs: list[Memory] = []
        for position, shelf in enumerate(self.shelves):
            if len(shelf.free) == len(shelf.slots):
                for memory, slot in shelf.slots:
                    memory.close_window(slot.buffer)
                slabs += shelf.slabs
                shelf.free.clear()
                shelf.slots.clear()
                self.shelves[position] = Shelf(shelf.size)
        self.reserved -= sum([slab.nbytes for slab in slabs])
        return slabs

    def _cut(self, shelf: Shelf) -> Slot:
        if not shelf.uncut:
            wanted = 2 * shelf.slabs[-1].nbytes if shelf.slabs else _FIRST_SLAB_BYTES
            nbytes = max(shelf.size, min(wanted, _LARGEST_SLAB_BYTES))
            shelf.slabs.append(self.device.allocate(nbytes, host=True))
            shelf.uncut = nbytes
            self.reserved += nbytes
        slab = shelf.slabs[-1]
        slot = Slot(shelf, slab, slab.nbytes - shelf.uncut)
        shelf.uncut -= shelf.size
        shelf.slots.append((slab, slot))
        return slot

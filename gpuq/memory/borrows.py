"""Which of the user's arrays pending jobs will read or write.

Host arrays take no part in the order of jobs, since the program can touch them at any time. So a
call that would race with a pending job is refused instead. Borrows go by address, which catches
every kind of alias, and hold across schedulers.
"""

from __future__ import annotations

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.memory import raw
from gpuq.memory.footprints import Footprints
from gpuq.memory.freezer import Freezer, Frozen
from gpuq.memory.raw import Array

# Whether two strided arrays meet is NP-hard in general. Past this effort, assume that they do.
_MAX_WORK = 10_000
_locate = raw.locate
_last_native: object = None


def overlap(first: Array, second: Array) -> bool:
    try:
        return np.shares_memory(np.asarray(first), np.asarray(second), max_work=_MAX_WORK)
    except np.exceptions.TooHardError:
        return True


def _is_native(dtype: object) -> bool:
    global _last_native
    if dtype is not _last_native:
        if raw.native(dtype) is not dtype:  # type: ignore[arg-type]
            return False
        _last_native = dtype
    return True


class ConstantArray(np.ndarray):
    """An array that gpuq made for one call. Nobody changes it, and nobody wants it written back."""


class Bounds:
    """The addresses [lo, hi)."""

    def __init__(self, lo: int, hi: int) -> None:
        self.lo = lo
        self.hi = hi


class ArrayBorrow(Bounds):
    """One job's use of one array. Borrows with the same `owner`, if not None, never conflict."""

    def __init__(self, array: Array, writes: bool, label: str, owner: object) -> None:
        self.array = array
        self.writes = writes
        self.label = label
        self.owner = owner
        self.address, self.nbytes, contiguous, self.writable = _locate(array)
        self.plain = contiguous and _is_native(array.dtype)  # its bytes are what a device wants
        self.lo = self.address
        self.hi = self.lo + self.nbytes
        self.held = False
        self.covered = False  # by one of the same call that writes it, and is held in its place
        self.frozen: Frozen | None = None
        # Our own view: it stays writable if `array` is frozen, and runs no code of a subclass.
        self.view = array if self.plain else np.asarray(array).view()
        if not contiguous and self.nbytes:
            self._measure()

    def _measure(self) -> None:
        self.hi = self.lo + self.array.itemsize
        for length, stride in zip(self.array.shape, self.array.strides, strict=True):
            self.lo += min(0, (length - 1) * stride)
            self.hi += max(0, (length - 1) * stride)
            if self.writes and length > 1 and not stride:
                self.writable = False  # broadcast: many elements share one address


class Zone(Bounds):
    """Borrows whose bounds overlap. Its own bounds do not shrink as they leave."""

    def __init__(self, borrow: ArrayBorrow) -> None:
        Bounds.__init__(self, borrow.lo, borrow.hi)
        self.readers: Footprints[ArrayBorrow] = Footprints()
        self.writers: Footprints[ArrayBorrow] = Footprints()
        self.count = 0
        self.add(borrow)

    def add(self, borrow: ArrayBorrow) -> None:
        self.lo, self.hi = min(self.lo, borrow.lo), max(self.hi, borrow.hi)
        (self.writers if borrow.writes else self.readers).add(borrow)
        self.count += 1

    def remove(self, borrow: ArrayBorrow) -> None:
        (self.writers if borrow.writes else self.readers).remove(borrow)
        self.count -= 1

    def merge(self, other: Zone) -> Zone:
        """The larger takes in the smaller, so that no borrow moves more than log(n) times."""
        if self.count < other.count:
            return other.merge(self)
        self.lo, self.hi = min(self.lo, other.lo), max(self.hi, other.hi)
        self.readers.absorb(other.readers)
        self.writers.absorb(other.writers)
        self.count += other.count
        return self

    def refuse(self, borrow: ArrayBorrow) -> None:
        """Raise if `borrow` conflicts with one of these."""
        for other in self.writers.near(borrow):
            _refuse(borrow, other)
        if borrow.writes:
            for other in self.readers.near(borrow):
                _refuse(borrow, other)


def _refuse(borrow: ArrayBorrow, other: ArrayBorrow) -> None:
    same_owner = borrow.owner is not None and other.owner is borrow.owner
    if not same_owner and overlap(other.view, borrow.view):
        doing = "will write" if other.writes else "is still reading"
        raise ArgumentError(
            f"{borrow.label} is memory that a pending job {doing} ({other.label}). "
            "Await that job first, or keep the data in a Buffer, where order is tracked."
        )


class Borrows:
    """Disjoint zones in address order. A borrow that overlaps nothing stands for its own zone."""

    def __init__(self) -> None:
        self.zones: list[Bounds] = []
        self.freezer = Freezer()

    def check(self, borrow: ArrayBorrow) -> None:
        """Raise if the use would race with a pending job. For an array that is read at once."""
        if self.zones and borrow.nbytes:
            self._search(borrow, self._position(borrow.lo))

    def hold(self, borrow: ArrayBorrow) -> None:
        """Like `check`, and remember the borrow. An array that is only read becomes read-only."""
        first = self._position(borrow.lo)
        last = self._search(borrow, first) if borrow.nbytes else first
        if borrow.writes and not borrow.writable:
            raise ArgumentError(
                f"{borrow.label} is read-only, but the job writes to it. "
                "Pass a writable array, such as a .copy() of it."
            )
        if not borrow.nbytes:
            return
        borrow.held = True
        if not borrow.writes:
            borrow.frozen = self.freezer.freeze(borrow.array, borrow.writable)
        if first == last:
            self.zones.insert(first, borrow)
            return
        zone = self._zone(first)
        for position in range(first + 1, last):
            zone = zone.merge(self._zone(position))
        zone.add(borrow)
        self.zones[first:last] = [zone]

    def release(self, borrow: ArrayBorrow) -> None:
        if not borrow.held:
            return
        borrow.held = False
        if borrow.frozen is not None:
            self.freezer.thaw(borrow.frozen)
            borrow.frozen = None
        position = self._position(borrow.lo)
        if self.zones[position] is borrow:
            del self.zones[position]
            return
        zone = self._zone(position)
        zone.remove(borrow)
        if not zone.count:
            del self.zones[position]

    def _zone(self, position: int) -> Zone:
        bounds = self.zones[position]
        if isinstance(bounds, ArrayBorrow):
            bounds = self.zones[position] = Zone(bounds)
        assert isinstance(bounds, Zone)
        return bounds

    def _position(self, address: int) -> int:
        """That of the first zone that ends after `address`."""
        low, high = 0, len(self.zones)
        while low < high:
            middle = (low + high) >> 1
            bounds = self.zones[middle]
            if bounds.hi > address:
                high = middle
            else:
                low = middle + 1
        return low

    def _search(self, borrow: ArrayBorrow, position: int) -> int:
        """The end of the zones from `position` on that `borrow` touches. Raises on a conflict."""
        while position < len(self.zones):
            bounds = self.zones[position]
            if bounds.lo >= borrow.hi:
                break
            self._zone(position).refuse(borrow)
            position += 1
        return position


borrows = Borrows()

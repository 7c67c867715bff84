"""Which of the user's arrays pending jobs will read or write.

Host arrays take no part in the order of jobs, since the program can touch them at any time. So a
call that would race with a pending job is refused instead. Borrows go by address, which catches
every kind of alias, and hold across schedulers.
"""

from __future__ import annotations

import contextlib

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.memory import raw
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
    """Borrows whose bounds overlap, and the arrays that they made read-only."""

    def __init__(self, borrow: ArrayBorrow) -> None:
        Bounds.__init__(self, borrow.lo, borrow.hi)
        self.borrows = [borrow]
        self.writers = 1 if borrow.writes else 0
        self.frozen: list[Array] | None = None

    def absorb(self, other: Zone) -> None:
        self.lo, self.hi = min(self.lo, other.lo), max(self.hi, other.hi)
        self.borrows += other.borrows
        self.writers += other.writers
        if other.frozen is not None:
            self.frozen = (self.frozen or []) + other.frozen

    def refuse(self, borrow: ArrayBorrow) -> None:
        """Raise if `borrow` conflicts with one of these."""
        if not borrow.writes and not self.writers:
            return
        for other in self.borrows:
            if (
                (borrow.writes or other.writes)
                and other.lo < borrow.hi
                and borrow.lo < other.hi
                and (borrow.owner is None or other.owner is not borrow.owner)
                and overlap(other.view, borrow.view)
            ):
                doing = "will write" if other.writes else "is still reading"
                raise ArgumentError(
                    f"{borrow.label} is memory that a pending job {doing} ({other.label}). "
                    "Await that job first, or keep the data in a Buffer, where order is tracked."
                )

    def thaw(self) -> None:
        # numpy will not make a view writable before its base, so bases go first, and a view
        # whose base is still being read stays frozen until a later release.
        assert self.frozen is not None
        reading = {id(borrow.array) for borrow in self.borrows if not borrow.writes}
        for array in sorted(self.frozen, key=_depth):
            if id(array) not in reading:
                with contextlib.suppress(ValueError):
                    array.flags.writeable = True
        self.frozen = [array for array in self.frozen if not array.flags.writeable] or None


class Borrows:
    """Disjoint zones in address order. An output that overlaps nothing stands for its own zone."""

    def __init__(self) -> None:
        self.zones: list[Bounds] = []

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
        if first == last and borrow.writes:
            self.zones.insert(first, borrow)
            return
        zone = Zone(borrow)
        if (
            not borrow.writes
            and borrow.writable
            and _can_thaw(borrow.array, self.zones[first:last])
        ):
            borrow.array.flags.writeable = False
            zone.frozen = [borrow.array]
        if first == last:
            self.zones.insert(first, zone)
        else:
            joined = self._zone(first)
            for position in range(first + 1, last):
                joined.absorb(self._zone(position))
            joined.absorb(zone)
            del self.zones[first + 1 : last]

    def release(self, borrow: ArrayBorrow) -> None:
        if not borrow.held:
            return
        borrow.held = False
        position = self._position(borrow.lo)
        if self.zones[position] is borrow:
            del self.zones[position]
            return
        zone = self._zone(position)
        zone.borrows.remove(borrow)
        zone.writers -= borrow.writes
        if zone.frozen is not None:
            zone.thaw()
        if not zone.borrows:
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


def _can_thaw(array: Array, near: list[Bounds]) -> bool:
    """numpy never makes an array writable again if it cannot ask the owner, as with DLPack."""
    for zone in near:
        if isinstance(zone, Zone) and any(each is array.base for each in zone.frozen or ()):
            return True
    try:
        array.flags.writeable = True
    except ValueError:
        return False
    return True


def _depth(array: object) -> int:
    return 1 + _depth(array.base) if isinstance(array, np.ndarray) else 0


borrows = Borrows()

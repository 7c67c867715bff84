"""Which of the user's arrays pending jobs will read or write.

Host arrays take no part in the order of jobs, since the program can touch them at any time. So a
call that would race with a pending job is refused instead. Claims go by address, which catches
every kind of alias, and hold across schedulers.
"""

from __future__ import annotations

import contextlib
import threading
from bisect import bisect_left, bisect_right

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._memory.raw import Array, locate

# Whether two strided arrays meet is NP-hard in general. Past this effort, assume that they do.
_MAX_WORK = 10_000


def overlap(first: Array, second: Array) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MAX_WORK)
    except np.exceptions.TooHardError:
        return True


class Claim:
    """One job's use of one array. Claims with the same `owner`, if not None, never conflict."""

    def __init__(self, array: Array, writes: bool, label: str, owner: object) -> None:
        self.array = array
        self.writes = writes
        self.label = label
        self.owner = owner
        self.nbytes = array.nbytes
        self.address, contiguous, self.writable = locate(array)
        self.plain = contiguous and array.dtype.isnative  # its bytes are what a device wants
        self.lo = self.address
        self.hi = self.lo + self.nbytes
        self.held = False
        # Results go through a view of our own, which stays writable if `array` is frozen.
        self.target = array if self.plain else array.view(np.ndarray)
        if not contiguous and self.nbytes:
            self._measure()

    def _measure(self) -> None:
        self.hi = self.lo + self.array.itemsize
        for length, stride in zip(self.array.shape, self.array.strides, strict=True):
            self.lo += min(0, (length - 1) * stride)
            self.hi += max(0, (length - 1) * stride)
            if self.writes and length > 1 and not stride:
                self.writable = False  # broadcast: many elements share one address


class Zone:
    """Claims whose bounds overlap, and the arrays that they made read-only."""

    def __init__(self, hi: int) -> None:
        self.hi = hi
        self.readers: set[Claim] = set()
        self.writers: set[Claim] = set()
        self.frozen: list[Array] = []


class Claims:
    """Disjoint zones in address order. Thread-safe."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.starts: list[int] = []
        self.zones: list[Zone] = []

    def check(self, claim: Claim) -> None:
        """Raise if the use would race with a pending job. For an array that is read at once."""
        if self.zones and claim.nbytes:
            with self.lock:
                self._search(claim)

    def hold(self, claim: Claim) -> None:
        """Like `check`, and remember the claim. An array that is only read becomes read-only."""
        if not claim.nbytes:
            return
        with self.lock:
            first, last = self._search(claim)
            if claim.writes and not claim.writable:
                raise ArgumentError(
                    f"{claim.label} is read-only, but the job writes to it. "
                    "Pass a writable array, such as a .copy() of it."
                )
            if first == last:
                zone = Zone(claim.hi)
                self.starts.insert(first, claim.lo)
                self.zones.insert(first, zone)
            else:
                zone = self._join(first, last, claim)
            if claim.writes:
                zone.writers.add(claim)
            else:
                zone.readers.add(claim)
                if claim.writable:
                    claim.array.flags.writeable = False
                    zone.frozen.append(claim.array)
            claim.held = True

    def release(self, claim: Claim) -> None:
        if not claim.held:
            return
        with self.lock:
            claim.held = False
            position = bisect_right(self.starts, claim.lo) - 1
            zone = self.zones[position]
            (zone.writers if claim.writes else zone.readers).remove(claim)
            if zone.frozen:
                self._thaw(zone)
            if not zone.readers and not zone.writers:
                del self.starts[position], self.zones[position]

    def _search(self, claim: Claim) -> tuple[int, int]:
        """The zones that `claim` touches, having raised if it conflicts with a claim in them."""
        first = last = bisect_left(self.starts, claim.hi)
        while first and self.zones[first - 1].hi > claim.lo:
            first -= 1
            zone = self.zones[first]
            self._refuse(claim, zone.writers, "will write")
            if claim.writes:
                self._refuse(claim, zone.readers, "is still reading")
        return first, last

    def _refuse(self, claim: Claim, others: set[Claim], doing: str) -> None:
        for other in others:
            ours = claim.owner is not None and other.owner is claim.owner
            near = other.lo < claim.hi and claim.lo < other.hi
            if near and not ours and overlap(other.array, claim.array):
                raise ArgumentError(
                    f"{claim.label} is memory that a pending job {doing} ({other.label}). "
                    "Await that job first, or keep the data in a Buffer, where order is tracked."
                )

    def _join(self, first: int, last: int, claim: Claim) -> Zone:
        zone = self.zones[first]
        for other in self.zones[first + 1 : last]:
            zone.readers |= other.readers
            zone.writers |= other.writers
            zone.frozen += other.frozen
        zone.hi = max(self.zones[last - 1].hi, claim.hi)
        self.starts[first:last] = [min(self.starts[first], claim.lo)]
        self.zones[first:last] = [zone]
        return zone

    def _thaw(self, zone: Zone) -> None:
        # numpy will not make a view writable before its base, so bases go first, and a view
        # whose base is still being read stays frozen until a later release.
        reading = {id(claim.array) for claim in zone.readers}
        for array in sorted(zone.frozen, key=_depth):
            if id(array) not in reading:
                with contextlib.suppress(ValueError):
                    array.flags.writeable = True
        zone.frozen = [array for array in zone.frozen if not array.flags.writeable]


def _depth(array: object) -> int:
    return 1 + _depth(array.base) if isinstance(array, np.ndarray) else 0


claims = Claims()

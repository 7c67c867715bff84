"""Which parts of its buffers a job is given room for on a device.

A kernel sees each view as contiguous memory, so each must lie within one replica. A replica starts
as about the first view that needs it. When a later view overlaps it and does not fit, a larger one
absorbs it. That costs a copy, and a wait for the jobs that use it, so where memory is plentiful a
replica is made larger than it must be.
"""

from __future__ import annotations

from gpuq.memory.ranges import Ranges
from gpuq.memory.storage import DeviceMemory, Replica, Storage

# How much more than the bytes themselves a job asks for: whatever may save a copy later, only small
# margins, or nothing.
GENEROUS, MODEST, EXACT = range(3)

# Buffers up to these sizes are whole on any device, and on the first that they come to, unless
# the view looks like one device's share. Neither holds where that takes a notable part of a device.
_SMALL_BYTES = 1 << 20
_FIRST_WHOLE_BYTES = 64 << 20
_NOTABLE_SHARE = 64
_MOST_DEVICES = 16
# A margin takes in a stencil's border. One that has been outgrown is wider, so that a window which
# slides along a buffer copies it only a few times over.
_MARGIN_SHARE = 32
_REGROWN_SHARE = 4
# A buffer that would be in more parts than this is made whole, or else has coarse parts from then
# on. So it never has more than about a hundred on one device.
_FEW_PARTS = 4
_COARSE_SHARE = 16


class Part:
    """A replica that is yet to be made, and those whose place it will take."""

    def __init__(self, storage: Storage, lo: int, hi: int, absorbed: list[Replica]) -> None:
        self.storage = storage
        self.origin = self.lo = lo
        self.end = self.hi = hi
        self.absorbed = absorbed

    def room(self, memory: DeviceMemory) -> int:
        return self.end - self.origin if self.storage.form is None else self.storage.room(memory)


class Placement:
    """The replicas that a job can use as they are, and the `parts` that it lacks."""

    def __init__(self, memory: DeviceMemory, thrift: int) -> None:
        self.memory = memory
        self.thrift = thrift
        self.kept: list[Replica] = []
        self.parts: list[Part] = []

    def add(self, storage: Storage, wanted: Ranges | None) -> None:
        """Find room for some ranges of a buffer, or with None, for all of it."""
        if wanted is None and not storage.replicas:
            self.parts.append(Part(storage, 0, storage.nbytes, []))
            return
        memory = self.memory
        if wanted is None and (replica := storage.find(memory, 0, storage.nbytes or 1)) is not None:
            self.kept.append(replica)
            return
        ranges = [(0, storage.nbytes)] if wanted is None else wanted.all()
        here = [each for each in storage.replicas if each.memory is memory and not each.hidden]
        kept: dict[Replica, None] = {}
        lacking = []
        for lo, hi in ranges or [(0, 0)]:
            replica = storage.find(memory, lo, hi) or _stretch(storage, here, lo, hi)
            if replica is None:
                lacking.append((lo, max(hi, min(1, storage.nbytes))))
            else:
                kept[replica] = None
        if lacking:
            for part in self._cut(storage, here, lacking):
                self.parts.append(part)
                for replica in part.absorbed:
                    kept.pop(replica, None)
        self.kept += kept

    def absorbed(self) -> list[Replica]:
        return [replica for part in self.parts for replica in part.absorbed]

    def lacking(self) -> int:
        return sum([self.memory.pool.round(part.room(self.memory)) for part in self.parts])

    def total(self) -> int:
        """The bytes of the pool that it takes, until the absorbed replicas have gone."""
        held = [each for each in self.kept + self.absorbed() if each in self.memory.replicas]
        return self.lacking() + sum([each.block.size for each in held if each.block is not None])

    def _cut(
        self, storage: Storage, here: list[Replica], lacking: list[tuple[int, int]]
    ) -> list[Part]:
        memory, nbytes = self.memory, storage.nbytes
        many = self.thrift != EXACT and len(here) + len(lacking) > _FEW_PARTS
        coarse = min(nbytes // _COARSE_SHARE, memory.limit // _NOTABLE_SHARE) if many else 0
        cover, previous = Ranges(), -1
        for lo, hi in lacking:
            cover.add(previous if 0 <= previous > lo - coarse else lo, hi)
            previous = hi
        for replica in here:
            if cover.within(replica.lo, replica.hi):
                cover.add(replica.lo, replica.hi)
        extents = cover.all()
        if self._is_whole(storage, sum([hi - lo for lo, hi in extents]), many):
            return [Part(storage, 0, nbytes, here)]
        parts = []
        for lo, hi in extents:
            part = Part(storage, lo, hi, [each for each in here if lo <= each.lo < hi])
            margin = 0 if self.thrift == EXACT else max((hi - lo) // _MARGIN_SHARE, coarse // 2)
            if self.thrift == GENEROUS:
                outgrown = sum([each.hi - each.lo for each in part.absorbed])
                margin = max(margin, outgrown // _REGROWN_SHARE)
            margin = max(0, min(margin, (memory.largest - (hi - lo)) // 2 - memory.pool.alignment))
            part.origin = max(0, lo - margin) // memory.pool.alignment * memory.pool.alignment
            part.end = min(nbytes, hi + margin)
            parts.append(part)
        return parts

    def _is_whole(self, storage: Storage, needed: int, many: bool) -> bool:
        memory, nbytes = self.memory, storage.nbytes
        if storage.form is not None or needed == nbytes:
            return True
        if self.thrift == EXACT or nbytes > memory.largest:
            return False
        split = not memory.alone and needed * _MOST_DEVICES >= nbytes
        small = _SMALL_BYTES if storage.replicas or split else _FIRST_WHOLE_BYTES
        if nbytes <= min(small, memory.limit // _NOTABLE_SHARE):
            return True
        roomy = memory.pool.used + nbytes <= memory.limit // 2
        return self.thrift == GENEROUS and roomy and (many or 4 * needed >= 3 * nbytes)


def _stretch(storage: Storage, here: list[Replica], lo: int, hi: int) -> Replica | None:
    """The replica that now takes [lo, hi) in, if one has the margin and no other is in the way."""
    for replica in here:
        if replica.origin <= lo and hi <= replica.end:
            first, last = min(lo, replica.lo), max(hi, replica.hi)
            if not [e for e in here if e is not replica and e.lo < last and first < e.hi]:
                replica.lo, replica.hi = first, last
                storage.review()
                return replica
    return None

"""What a job works on: a range of a buffer, or a small array in staging memory."""

from __future__ import annotations

import numpy as np

from gpuq.device import commands
from gpuq.memory import raw
from gpuq.memory.borrows import Claim, Claims, claims
from gpuq.memory.pool import Block
from gpuq.memory.staging import Slot
from gpuq.memory.storage import Place, Replica
from gpuq.scheduler.core.hazards import Resource

_claims: Claims = claims
_copy = raw.copy


class Access:
    """How a job uses a span.

    `replaces`: it writes every byte, so the old ones need not be there. No kernel promises that.
    `mends`: once it has run, an earlier failure to write these bytes no longer matters.
    `remote`: it reads the bytes wherever they are, so they need not come to its device.
    """

    def __init__(
        self,
        *,
        reads: bool = False,
        writes: bool = False,
        replaces: bool = False,
        mends: bool = False,
        remote: bool = False,
    ) -> None:
        self.reads = reads
        self.writes = writes
        self.replaces = replaces
        self.mends = mends
        self.remote = remote


READ = Access(reads=True)
WRITE = Access(writes=True)
UPDATE = Access(reads=True, writes=True)
REPLACE = Access(writes=True, replaces=True, mends=True)
FETCH = Access(reads=True, remote=True)


class Operand:
    def descriptor(self, place: Place) -> bytes:
        """The packed descriptor that binds it to a kernel."""
        raise NotImplementedError

    def locate(self, place: Place) -> tuple[int, int]:
        """Its VkBuffer and offset."""
        raise NotImplementedError


class Span(Operand):
    """The bytes [lo, hi) of a resource."""

    def __init__(self, resource: Resource, lo: int, hi: int) -> None:
        self.resource = resource
        self.lo = lo
        self.hi = hi
        self.buffer = 0  # with `offset`, what `packed` was made for
        self.offset = 0
        self.packed = b""

    def overlaps(self, other: Span) -> bool:
        return self.resource is other.resource and max(self.lo, other.lo) < min(self.hi, other.hi)

    def replica(self, place: Place) -> Replica:
        replica = self.resource.sole
        if replica is not None and replica.place is place:
            return replica
        return self.resource.replicas[place]

    def descriptor(self, place: Place) -> bytes:
        block = self.replica(place).block
        assert block is not None
        if block.buffer != self.buffer or block.offset != self.offset:
            self.buffer, self.offset = block.buffer, block.offset
            self.packed = commands.descriptor(
                block.buffer, block.offset + self.lo, self.hi - self.lo
            )
        return self.packed

    def device_address(self, place: Place) -> int:
        block = self.replica(place).block
        assert block is not None
        return block.memory.device_address() + block.start + self.lo

    def locate(self, place: Place) -> tuple[int, int]:
        block: Block | None = self.replica(place).block
        assert block is not None
        return block.buffer, block.offset + self.lo


class Staged(Operand):
    """A small array's stand-in: `nbytes` of mapped memory, zero-padded past the array.

    It is filled during the call if it `loads`, and copied back when the job has run if the claim
    `writes`.
    """

    def __init__(self, claim: Claim, nbytes: int, loads: bool) -> None:
        self.claim: Claim | None = claim
        self.nbytes = nbytes
        self.loads = loads
        self.slot: Slot | None = None

    def reserve(self, place: Place) -> None:
        claim = self.claim
        assert claim is not None
        if claim.writes:
            _claims.hold(claim)
        else:
            _claims.check(claim)
            self.claim = None
        self.slot = slot = place.staging.take(self.nbytes)
        if not self.loads:
            return
        if claim.plain:
            _copy(slot.address, claim.address, claim.nbytes)
        else:
            np.copyto(raw.view(slot.address, claim.view), claim.view)
        if self.nbytes > claim.nbytes:
            raw.view(slot.address + claim.nbytes, np.empty(self.nbytes - claim.nbytes, "u1")).fill(
                0
            )

    def release(self, place: Place, ran: bool) -> None:
        claim, slot = self.claim, self.slot
        self.claim = self.slot = None
        if claim is not None:
            if ran and slot is not None:
                if claim.plain:
                    _copy(claim.address, slot.address, claim.nbytes)
                else:
                    np.copyto(claim.view, raw.view(slot.address, claim.view))
            _claims.release(claim)
        if slot is not None:
            place.staging.give(slot)

    def descriptor(self, place: Place) -> bytes:
        assert self.slot is not None
        return self.slot.descriptor(max(self.nbytes, 1))  # Vulkan binds no empty range

    def locate(self, place: Place) -> tuple[int, int]:
        assert self.slot is not None
        return self.slot.buffer, self.slot.offset

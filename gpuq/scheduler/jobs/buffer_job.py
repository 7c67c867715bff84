"""A job that uses buffers: ordered by hazards when called, given memory when its turn comes."""

from __future__ import annotations

from typing import Any

from gpuq._errors import ClosedError
from gpuq.memory.storage import Replica
from gpuq.scheduler.core.device import Port
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import Work
from gpuq.scheduler.jobs.operands import Access, Span

_NO_SPANS: list[Span] = []
# In job ids, for each step of priority. Finite, so that no priority starves another.
_HEAD_START = 1 << 15


class DataJob(Work):
    """`accesses[i]` says how it uses `spans[i]`."""

    def __init__(
        self, port: Port, label: str, spans: list[Span], accesses: tuple[Access, ...]
    ) -> None:
        self.init_data(port, label, spans, accesses)

    def init_data(
        self, port: Port, label: str, spans: list[Span], accesses: tuple[Access, ...]
    ) -> None:
        self.init_work(port.device, label)
        self.port = port
        self.spans = spans
        self.accesses = accesses
        self.pinned: list[Replica] | None = None  # not None once it has been granted memory
        self.running = False  # counted in its port's `running`
        self.admitted = False

    def reserve(self) -> None:
        assert self.port is not None
        pool, most, lent = self.port.place.pool, 0, False
        for span in self.spans:
            most += span.resource.nbytes + pool.alignment
            if span.resource.freed:
                raise ClosedError(
                    f"{self.label}: a buffer was used after its .free(). Free it after the last "
                    "call that takes it, or just drop it."
                )
            lent = lent or span.resource.lender is not None
        if lent:
            for span, access in zip(self.spans, self.accesses, strict=True):
                span.resource.vet(self, access.writes)
        if most > self.port.limit:
            self.port.placer.check_fit(self, self.port.limit)

    def enter(self) -> None:
        for position in range(len(self.spans)):
            span, access = self.spans[position], self.accesses[position]
            resource = span.resource
            resource.users += 1
            resource.order(self, span.lo, span.hi, access.writes)
            if access.writes:
                resource.latest, resource.version = self.state, self.id

    def admit(self) -> bool:
        port = self.port
        assert port is not None
        if self.error is None:
            self._inspect(port)
        if self.error is None and not self._pin_resident(port) and not port.placer.bring(self):
            return False
        self.admitted = True
        if self.error is not None:
            self._spoil(self.error)
            return True
        for position in range(len(self.spans)):
            span, access = self.spans[position], self.accesses[position]
            if access.mends and span.resource.spoiled:
                span.resource.mend(span.lo, span.hi)
        return True

    def fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error
            if self.admitted:
                self._spoil(error)

    def pin(self, replica: Replica) -> None:
        assert self.pinned is not None
        replica.pins += 1
        replica.used = self.id
        self.pinned.append(replica)

    def grant(self) -> None:
        assert self.port is not None
        self.pinned, self.running = [], True
        self.port.running += 1

    def seniority(self) -> int:
        """Its rank when memory is short, lowest first: by age, with a head start for urgency."""
        assert self.lane is not None
        return self.id + (2 - self.lane.priority) * _HEAD_START

    def gated(self) -> bool:
        assert self.port is not None
        return 0 < self.port.gate < self.seniority()

    def leave(self) -> None:
        if self.pinned is not None:
            assert self.port is not None
            self.port.running -= self.running
            for replica in self.pinned:
                replica.pins -= 1
            self.pinned = None
        for span in self.spans:
            span.resource.leave()
        self.spans = _NO_SPANS

    def written(self) -> list[Any]:
        return [
            span.resource
            for span, how in zip(self.spans, self.accesses, strict=False)
            if how.writes
        ]

    def _inspect(self, port: Port) -> None:
        """Fail if the device, a job that this one names, or the bytes that it reads have."""
        if port.halt is not None:
            self.fail(port.halt)
            return
        if self.after is not None:
            self.inherit()
        for position in range(len(self.spans)):
            span, access = self.spans[position], self.accesses[position]
            if access.reads and span.resource.spoiled:
                error = span.resource.spoiler(span.lo, span.hi)
                if error is not None:
                    self.fail(self.blame(error, "reads the output of work"))
            if span.resource.lender is not None and span.resource.lender.lost is not None:
                self.fail(span.resource.lender.lost)

    def _pin_resident(self, port: Port) -> bool:
        """The short way, for buffers that are whole on this device and nowhere else."""
        if not self.spans:
            return True
        if self.pinned is not None:
            return False
        nbytes = 0
        for span in self.spans:
            resource: Resource = span.resource
            if resource.sole is None or resource.sole.place is not port.place or resource.moves:
                return False
            nbytes += resource.nbytes
        if not self.gated():
            self.grant()
        elif port.running and nbytes <= port.limit >> 4:
            # A small job slips by while the starved one must wait anyway, and is not waited for.
            self.pinned = []
        else:
            return False
        for span in self.spans:
            assert span.resource.sole is not None
            self.pin(span.resource.sole)
        return True

    def _spoil(self, error: BaseException) -> None:
        for position in range(len(self.spans)):
            span, access = self.spans[position], self.accesses[position]
            if access.writes:
                span.resource.spoil(span.lo, span.hi, self.first_cause(error))

"""What kernels have reported, and what follows from it.

A kernel's failure shows only once its batch has run. By then the jobs behind it on its queue have
been sent as if nothing were wrong, and some have run. So all of them are judged again, in order, as
they would have been had the failure been known at their turn.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuq._errors import KernelError
from gpuq.kernel.report import Findings
from gpuq.memory.spoilage import Spoilage
from gpuq.scheduler.core import printing
from gpuq.scheduler.core.errors import first_cause
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.lock import lock
from gpuq.scheduler.core.monitor import Monitor
from gpuq.scheduler.jobs.operands import Access, Span

Use = tuple[Span, Access]


class Found(NamedTuple):
    subject: object
    """A job, or a replay and one of its steps."""
    name: str
    findings: Findings


class Review:
    """One pass over jobs that have had their turn. It knows only the failures that it has met."""

    def __init__(self, found: Iterable[Found]) -> None:
        self.failures = {
            each.subject: KernelError(each.findings.failure)
            for each in found
            if each.findings.failure
        }
        self.spared: set[object] = set()  # those that should not have run, whatever they report
        self._spoiled: dict[Resource, Spoilage] = {}

    def spoiler(self, span: Span) -> BaseException | None:
        spoiled = self._spoiled.get(span.resource)
        return spoiled.earliest(span.lo, span.hi) if spoiled and span.lo < span.hi else None

    def verdict(self, subject: object, obstacle: BaseException | None) -> BaseException | None:
        if obstacle is None:
            return self.failures.get(subject)
        self.spared.add(subject)
        return obstacle

    def note(self, uses: Iterable[Use], error: BaseException | None) -> None:
        for span, access in uses:
            if error is not None and access.writes and span.lo < span.hi:
                spoiled = self._spoiled.setdefault(span.resource, Spoilage())
                spoiled.add(span.lo, span.hi, first_cause(error))
            elif error is None and access.unspoils and span.resource in self._spoiled:
                self._spoiled[span.resource].remove(span.lo, span.hi)


def mark(uses: Iterable[Use], error: BaseException | None) -> None:
    """Spoil what a failed job writes, or mend what a sound one replaces."""
    for span, access in uses:
        if error is not None and access.writes:
            span.resource.spoil(span.lo, span.hi, first_cause(error))
        elif error is None and access.unspoils and span.resource.spoiled:
            span.resource.unspoil(span.lo, span.hi)


def act_on(found: list[Found], jobs: Iterable[Any], monitor: Monitor) -> None:
    """`jobs` are all the unretired ones that have had their turn, each behind those it follows."""
    review = Review(found)
    for job in jobs if review.failures else ():
        job.reconsider(review)
    for subject, name, findings in found:
        if subject in review.spared:
            continue
        if findings.printed:
            printing.pending.append(findings.printed)
            lock.afterwards(printing.show)
        if findings.wrote_nan and not monitor.told_of_nan:
            monitor.told_of_nan = True
            lock.warn(f"{name} is the first job to write a NaN.")

"""What schedulers count for `gpuq.telemetry`, and which of their jobs they time for it.

An OpenTelemetry call takes several times as long as a job does, so none is made for each. Counts
are kept here, exactly, and read when metrics are collected. A histogram can be neither observed nor
told of many values at once, so past a rate, it gets a sample. The other jobs need no timestamps.
"""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from time import perf_counter
from typing import Any

from gpuq._errors import JobCancelledError
from gpuq.log.sinks import Sink

# How a job ends, and the two ways in which a request does without any job failing.
DONE, FAILED, CANCELLED, REFUSED, MISSED = OUTCOMES = range(5)
# Later tenants share one label, so that whoever names them cannot make series without end.
MOST_TENANTS = 32
OTHER_TENANTS = "_OTHER"
# Jobs a second for the histograms. At about 40 µs each, they take 1% of the GIL.
MEASURED_RATE = 200.0

draw = Random().random  # not the module's own, which the application may have seeded


def outcome_of(error: BaseException | None) -> int:
    return DONE if error is None else CANCELLED if isinstance(error, JobCancelledError) else FAILED


class Meter:
    """One serves all schedulers, so that no count falls when one closes. Change it under the lock.

    `context` gives the caller's tracing context, and `sampled` says whether that wants spans.
    """

    def __init__(
        self,
        context: Callable[[], Any],
        sampled: Callable[[Any], bool],
        new_sink: Callable[[], Sink],
    ) -> None:
        self.context = context
        self.sampled = sampled
        self.new_sink = new_sink
        self.counts: dict[tuple[int, str | None], list[int]] = {}  # by device and tenant's label
        self.gpu_seconds: dict[int, float] = {}
        self.tenants: set[str] = set()
        self.most_recent = MEASURED_RATE
        self.recent = 0.0  # jobs, each of which fades over about a second
        self.seen_at = 0.0

    def label(self, tenant: str | None) -> str | None:
        if tenant is None or tenant in self.tenants:
            return tenant
        if len(self.tenants) >= MOST_TENANTS:
            return OTHER_TENANTS
        self.tenants.add(tenant)
        return tenant

    def count(self, device: int, tenant: str | None, outcome: int) -> None:
        key = device, self.label(tenant)
        counts = self.counts.get(key)
        if counts is None:
            counts = self.counts[key] = [0] * len(OUTCOMES)
        counts[outcome] += 1

    def measures(self) -> bool:
        """Whether a new job is for the histograms. Every nth would favour one step of a pattern."""
        now = perf_counter()
        self.recent = self.recent / (1.0 + now - self.seen_at) + 1.0
        self.seen_at = now
        return self.recent <= self.most_recent or draw() * self.recent < self.most_recent

    def trace(self) -> object:
        """The caller's context, if a job is to have a span in it."""
        context = self.context()
        return context if context and self.sampled(context) else None

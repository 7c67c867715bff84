"""What schedulers count for `gpuq.telemetry`, and which of their jobs they time for it.

An OpenTelemetry call takes several times as long as a job does, so none is made for each. Counts
are kept here, exactly, and read when metrics are collected. A histogram can be neither observed nor
told of many values at once, so past a rate, it gets a sample. The other jobs need no timestamps.
Nor can a value be given a weight, so that sample favours quiet times. Latencies, which need only
the host's clock, are therefore counted here too.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from math import inf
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
LATENCY_BOUNDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, inf)  # seconds

draw = Random().random  # not the module's own, which the application may have seeded


def outcome_of(error: BaseException | None) -> int:
    return DONE if error is None else CANCELLED if isinstance(error, JobCancelledError) else FAILED


def encodable(text: str) -> str:
    """An exporter raises on a lone surrogate, such as `os.fsdecode` leaves, and sends nothing."""
    return text.encode(errors="backslashreplace").decode()


class Tally:
    """Of one device and one tenant's label."""

    def __init__(self) -> None:
        self.outcomes = [0] * len(OUTCOMES)
        self.latency = 0.0  # the seconds from call to end, of all its jobs
        self.latencies = [0] * len(LATENCY_BOUNDS)  # jobs, by the least bound that they kept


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
        self.tallies: dict[tuple[int, str | None], Tally] = {}  # by device and tenant's label
        self.gpu_seconds: dict[int, float] = {}
        self.labels: dict[str, str] = {}  # by tenant
        self.most_recent = MEASURED_RATE
        self.recent = 0.0  # jobs, each of which fades over about a second
        self.seen_at = 0.0

    def label(self, tenant: str | None) -> str | None:
        """To Prometheus an empty label is the same as none, so the two must be one series."""
        if not tenant:
            return None
        label = self.labels.get(tenant)
        if label is None and len(self.labels) < MOST_TENANTS:
            label = self.labels[tenant] = encodable(tenant)
        return label or OTHER_TENANTS

    def count(self, device: int, tenant: str | None, outcome: int, called_at: float) -> None:
        """`called_at` is 0, unless it is a job whose call a meter has seen."""
        key = device, self.label(tenant)
        tally = self.tallies.get(key)
        if tally is None:
            tally = self.tallies[key] = Tally()
        tally.outcomes[outcome] += 1
        if called_at:
            seconds = perf_counter() - called_at
            tally.latency += seconds
            tally.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1

    def measures(self, now: float) -> bool:
        """Whether a new job is for the histograms. Every nth would favour one step of a pattern."""
        self.recent = self.recent / (1.0 + now - self.seen_at) + 1.0
        self.seen_at = now
        return self.recent <= self.most_recent or draw() * self.recent < self.most_recent

    def trace(self) -> object:
        """The caller's context, if a job is to have a span in it."""
        context = self.context()
        return context if context and self.sampled(context) else None

"""Metrics and traces, through OpenTelemetry's API. It needs the extra `otel`.

    gpuq.telemetry.instrument()

The application chooses the SDK and the exporters, as it does for its other libraries.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, cast

from gpuq._errors import ArgumentError, UnsupportedError
from gpuq.log.record import Call, Record
from gpuq.log.schema import DONE, FAILED
from gpuq.log.sinks import Entry
from gpuq.scheduler import lifetime
from gpuq.scheduler.core import meter as outcomes
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.meter import LATENCY_BOUNDS, Meter, encodable

if TYPE_CHECKING:
    from opentelemetry import metrics, trace
    from opentelemetry.context import Context

__all__ = ["instrument", "uninstrument"]

# Seconds. The SDK's own are for milliseconds, and would put every job in one bucket.
_BUCKETS = (1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
# How long a collection waits for the jobs that have ended to reach the histograms.
_FLUSH_SECONDS = 0.1
_SAMPLED = 0x01  # among a span's flags
_JOB_OUTCOMES = {outcomes.DONE: "done", outcomes.FAILED: "failed", outcomes.CANCELLED: "cancelled"}

_Labels = dict[str, int | str]
_Points = Iterator[tuple[float, _Labels]]

_provider: metrics.MeterProvider | None = None  # that gets the counts. None is the global one


def __dir__() -> list[str]:
    return __all__


def instrument(
    *,
    meter_provider: metrics.MeterProvider | None = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> None:
    """Report on every scheduler of this process, from now on. A second call replaces the first.

    A job gets a span if one that is sampled was current at its call, and is that one's child.

    Args:
        meter_provider: By default the global one, which may be set later.
        tracer_provider: Likewise.
    """
    global _provider
    try:
        from opentelemetry import context, metrics, trace
    except ImportError as error:
        raise UnsupportedError(
            f"gpuq.telemetry needs OpenTelemetry's API ({error}). Install gpuq with its extra "
            "`otel`, or run `pip install opentelemetry-api`."
        ) from None
    _check("meter_provider", meter_provider, metrics.MeterProvider)
    _check("tracer_provider", tracer_provider, trace.TracerProvider)

    def sampled(current: Context) -> bool:
        try:
            return bool(trace.get_current_span(current).get_span_context().trace_flags & _SAMPLED)
        except Exception:  # the span may be the application's own, and this is under the lock
            return False

    if meter_provider is metrics.get_meter_provider():  # which may be a proxy for one to come
        meter_provider = None
    instruments = _Instruments(meter_provider)
    tracer = trace.get_tracer("gpuq", tracer_provider=tracer_provider)
    lifetime.set_meter(Meter(context.get_current, sampled, partial(_Sink, instruments, tracer)))
    _provider = meter_provider


def uninstrument() -> None:
    """Hand over what is left, and stop. Call it before shutting the providers down."""
    lifetime.set_meter(None)


def _check(name: str, provider: object, kind: type) -> None:
    if provider is not None and not isinstance(provider, kind):
        raise ArgumentError(
            f"instrument: {name} must be an OpenTelemetry {kind.__name__}, not {provider!r}. "
            "Leave it out to use the global one."
        )


class _Instruments:
    """A provider keeps the first callback for each name for good, so those hold no counts."""

    def __init__(self, provider: metrics.MeterProvider | None) -> None:
        from opentelemetry.metrics import get_meter

        meter = get_meter("gpuq", meter_provider=provider)
        histogram = partial(meter.create_histogram, explicit_bucket_boundaries_advisory=_BUCKETS)
        self.wait = histogram("gpuq.job.wait.duration", "s", "From a job's call to its start")
        self.gpu = histogram("gpuq.job.gpu.duration", "s", "A job's running time")
        counter, level = meter.create_observable_counter, meter.create_observable_up_down_counter
        for create, name, points, unit, description in (
            (counter, "jobs", _jobs, "{job}", "Jobs that have ended"),
            (counter, "job.latency", _latency, "s", "From call to end, summed over all jobs"),
            (
                counter,
                "job.latency.within",
                _within,
                "{job}",
                "Jobs that ended within `le` seconds",
            ),
            (counter, "refusals", _refusals, "{request}", "Requests refused for overload"),
            (counter, "deadline.misses", _misses, "{request}", "Requests that ran out of time"),
            (counter, "gpu.time", _gpu_time, "s", "How long a device's queues have been busy"),
            (level, "job.pending", _pending, "{job}", "Jobs that have not ended"),
            (level, "backlog.duration", _backlog, "s", "The GPU time that pending jobs will take"),
            (level, "memory.usage", _memory, "By", "Device memory that buffers and images take"),
        ):
            create(f"gpuq.{name}", [partial(_observe, provider, points)], unit, description)


def _observe(
    provider: metrics.MeterProvider | None, points: Callable[[Meter], _Points], _: object
) -> list[metrics.Observation]:
    from opentelemetry.metrics import Observation, get_meter_provider

    meter, default = lifetime.current_meter(), get_meter_provider()
    if meter is None or (provider or default) is not (_provider or default):
        return []
    return [Observation(*point) for point in points(meter)]


def _labels(device: int, tenant: str | None) -> _Labels:
    return {"device": device} if tenant is None else {"device": device, "tenant": tenant}


def _jobs(meter: Meter) -> _Points:
    """The SDK reads the histograms after this, so it is the moment to bring them up to date."""
    for engine in lifetime.engines():
        if (exporter := engine.tracer.exporter) is not None:
            exporter.flush(_FLUSH_SECONDS)
    for outcome, word in _JOB_OUTCOMES.items():
        for count, labels in _counts(outcome, meter):
            yield count, labels | {"outcome": word}


def _counts(outcome: int, meter: Meter) -> _Points:
    """Zeros too: a rate cannot be taken of a series that begins at its first event."""
    for (device, tenant), tally in meter.tallies.copy().items():
        yield tally.outcomes[outcome], _labels(device, tenant)


def _latency(meter: Meter) -> _Points:
    for (device, tenant), tally in meter.tallies.copy().items():
        yield tally.latency, _labels(device, tenant)


def _within(meter: Meter) -> _Points:
    """As Prometheus has a histogram's buckets, so that its `histogram_quantile` takes them."""
    for (device, tenant), tally in meter.tallies.copy().items():
        for bound, count in zip(LATENCY_BOUNDS, accumulate(tally.latencies.copy()), strict=True):
            yield count, _labels(device, tenant) | {"le": str(bound).replace("inf", "+Inf")}


def _gpu_time(meter: Meter) -> _Points:
    for device, seconds in meter.gpu_seconds.copy().items():
        yield seconds, _labels(device, None)


def _levels(read: Callable[[DeviceState], float], _: Meter) -> _Points:
    """Schedulers that are open together add up, by their devices' indices."""
    totals: Counter[int] = Counter()
    for engine in lifetime.engines():
        totals.update({device.index: read(device) for device in engine.devices})
    for device, total in totals.items():
        yield total, _labels(device, None)


def _used(device: DeviceState) -> int:
    opened = device.opened
    return 0 if opened is None else opened.memory.pool.used


_refusals = partial(_counts, outcomes.REFUSED)
_misses = partial(_counts, outcomes.MISSED)
_pending = partial(_levels, lambda device: device.pending)
_backlog = partial(_levels, lambda device: device.backlog())
_memory = partial(_levels, _used)


class _Sink:
    """Makes every call to OpenTelemetry that is for one job, on a writer's thread."""

    title = "The export to OpenTelemetry"
    advice = "Jobs go on, and the counters stay exact."

    def __init__(self, instruments: _Instruments, tracer: trace.Tracer) -> None:
        self._instruments = instruments
        self._tracer = tracer
        self.written = 0

    def write(self, entries: list[Entry]) -> BaseException | None:
        failure, epoch = None, time.time_ns() - time.perf_counter_ns()
        for record, call in cast("list[tuple[Record, Call]]", entries):
            try:
                if call.measured and record.job == call.job:
                    self._measure(record, call)
                if call.trace is not None:
                    self._trace(record, call, epoch)
                self.written += 1
            except BaseException as error:  # a sampler, for one, is the application's code
                failure = error
        return failure

    def close(self) -> None:
        pass

    def _measure(self, record: Record, call: Call) -> None:
        labels = _labels(record.device, call.label) | {"outcome": _outcome(record)}
        waited = (record.started_at or record.done_at) - record.queued_at
        context = cast("Context | None", call.trace)  # for exemplars
        self._instruments.wait.record(waited, labels, context)
        if record.gpu >= 0.0:
            self._instruments.gpu.record(record.gpu, labels, context)

    def _trace(self, record: Record, call: Call, epoch: int) -> None:
        from opentelemetry.trace import StatusCode

        facts: dict[str, int | float | str | None] = {
            "job.id": record.job,
            "job.kind": record.kind,
            "job.outcome": _outcome(record),
            "job.bytes": record.nbytes or None,
            "job.steps": call.steps if record.kind == "replay" else None,
            "job.gpu.duration": record.gpu if record.gpu >= 0.0 else None,
            "job.wait.dependency": record.dependency,
            "job.wait.turn": record.turn,
            "job.wait.pipeline": record.pipeline,
            "job.wait.memory": record.memory,
            "device": record.device,
            "queue": record.queue,
            "priority": call.priority,
            "tenant": call.tenant and encodable(call.tenant),
        }
        span = self._tracer.start_span(
            encodable(record.name),
            cast("Context", call.trace),
            attributes={f"gpuq.{key}": value for key, value in facts.items() if value is not None},
            start_time=epoch + int(record.queued_at * 1e9),
        )
        if record.started_at:
            span.add_event("started", timestamp=epoch + int(record.started_at * 1e9))
        if record.fault is not None and record.fault.event == FAILED:
            span.set_attribute("error.type", record.fault.error.partition(":")[0])
            span.set_status(StatusCode.ERROR, encodable(record.fault.error))
        span.end(epoch + int(record.done_at * 1e9))


def _outcome(record: Record) -> str:
    return (DONE if record.fault is None else record.fault.event).removeprefix("job.")

"""Metrics and traces, as OpenTelemetry's own SDK sees them."""

import contextlib
import gc
import json
import os
import time

import numpy as np
import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import increment, open_scheduler
from support.common import LARGE, PATIENCE, assign
from support.rig import counter, in_thread, value

import gpuq
from gpuq.scheduler.core import meter


class Backend:
    def __init__(self):
        self.reader, self.exporter = InMemoryMetricReader(), InMemorySpanExporter()
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.tracers.get_tracer("application").start_as_current_span

    def instrument(self):
        gpuq.telemetry.instrument(meter_provider=self.meters, tracer_provider=self.tracers)

    def points(self, name, **labels):
        data = self.reader.get_metrics_data()
        metrics = data.resource_metrics[0].scope_metrics[0].metrics if data else ()
        points = [point for each in metrics if each.name == name for point in each.data.data_points]
        return [point for point in points if labels.items() <= point.attributes.items()]

    def total(self, name, field="value", **labels):
        return sum(getattr(point, field) for point in self.points(name, **labels))

    def spans(self):
        spans = self.exporter.get_finished_spans()
        return {each.attributes["gpuq.job.id"]: each for each in spans if each.attributes}


@pytest.fixture
def otel(monkeypatch):
    monkeypatch.setattr(gpuq.telemetry, "_FLUSH_SECONDS", PATIENCE)
    meter.draw.__self__.seed(0)
    backend = Backend()
    backend.instrument()
    yield backend
    gpuq.telemetry.uninstrument()


def test_jobs_are_counted_and_timed_by_device_outcome_and_tenant(otel, gate):
    with open_scheduler(2, timing=True):
        x, y = gpuq.empty(4, "u4"), gpuq.empty(4, "u4", device=1)
        with gpuq.scope(tenant="a"):
            jobs = [gpuq.fill(y, 0), increment(y), assign(np.ones(LARGE, "u4"), y, device=1)]
        gate.hold(x)
        assert increment(x).cancel()
        gate.fail()
        with pytest.raises(gpuq.ShaderError):
            gpuq.synchronize().result(PATIENCE)
        busy = gpuq.stats(1).gpu_seconds
    expected = {(1, "a", "done"): 3, (0, None, "failed"): 1, (0, None, "cancelled"): 1}
    for name, field in ("gpuq.jobs", "value"), ("gpuq.job.wait.duration", "count"):
        found = {
            tuple(map(point.attributes.get, ("device", "tenant", "outcome"))): getattr(point, field)
            for point in otel.points(name)
        }
        assert {labels: count for labels, count in found.items() if count} == expected
    (gpu,) = otel.points("gpuq.job.gpu.duration")
    assert (gpu.count, gpu.sum) == (3, pytest.approx(sum(job.gpu_time for job in jobs)))
    assert gpu.explicit_bounds[0] == 1e-5
    assert otel.total("gpuq.gpu.time", device=1) == pytest.approx(busy)


def test_levels_refusals_and_deadlines(otel, gpu, rigged):
    gc.collect()
    gpuq.synchronize().result(PATIENCE)
    shared = gpuq.stats(0).memory_used  # the devices of all schedulers add up
    with rigged(2, max_backlog=5, slow_job_seconds=1e6) as rig:
        x = counter(1024)
        rig.work(x, seconds=10).result(PATIENCE)
        rig.hold()
        with gpuq.scope(tenant="a"):
            rig.work(x, seconds=10)
            with pytest.raises(gpuq.OverloadedError), gpuq.scope():
                pass
            stats = gpuq.stats(0)
            assert otel.total("gpuq.job.pending", device=0) == stats.pending == 1
            assert otel.total("gpuq.backlog.duration", device=0) == pytest.approx(10)
            assert otel.total("gpuq.memory.usage", device=0) - shared == stats.memory_used >= 4096
            rig.open()
        rig.hold()
        with pytest.raises(gpuq.DeadlineError), gpuq.scope(timeout=0):
            increment(x).result()
    assert otel.total("gpuq.refusals", tenant="a") == otel.total("gpuq.deadline.misses") == 1


def test_a_running_scheduler_is_covered_and_counts_outlast_one_that_closes(gpu, otel):
    job = gpuq.fill(gpuq.empty(4), 0)
    job.result(PATIENCE)
    for _ in range(2):
        with open_scheduler():
            gpuq.fill(gpuq.empty(4), 0)
    assert otel.total("gpuq.jobs") == otel.total("gpuq.job.gpu.duration", "count") == 3
    assert job.gpu_time is None


def test_instrumenting_again_with_jobs_in_flight(rig, otel):
    x = counter()
    rig.hold()
    with otel.span("request"):
        increment(x)
        gpuq.telemetry.uninstrument()
        assert otel.points("gpuq.jobs") == []
        increment(x)
        otel.instrument(), otel.instrument()
        last = increment(x)
    rig.open()
    last.result(PATIENCE)
    assert otel.total("gpuq.jobs") == 3 and last.id in otel.spans()


def test_tenants_past_the_cap_share_a_label(gpu, otel):
    x = gpuq.empty(4)
    for tenant in [*range(meter.MOST_TENANTS + 10), 0]:
        with gpuq.scope(tenant=str(tenant)):
            gpuq.fill(x, 0)
    for name, field in ("gpuq.jobs", "value"), ("gpuq.job.wait.duration", "count"):
        assert len(otel.points(name, outcome="done")) == meter.MOST_TENANTS + 1
        assert [otel.total(name, field, tenant=each) for each in ("0", "_OTHER")] == [2, 10]


def test_past_a_rate_the_histograms_get_a_sample_and_the_counters_all(gpu, otel, monkeypatch):
    monkeypatch.setattr(meter, "MEASURED_RATE", 5.0)
    otel.instrument()
    x, far = gpuq.zeros(4, "u4"), np.ones(LARGE, "u4")
    with gpuq.record() as graph:
        increment(x), increment(x, device=1), increment(x)
    for _ in range(100):
        graph.replay(), increment(x), gpuq.upload(far)
    assert value(x) == 400
    gpuq.synchronize().result(PATIENCE)
    assert otel.total("gpuq.jobs") == otel.total("gpuq.job.latency.within", le="+Inf") == 302
    assert 5 <= otel.total("gpuq.job.gpu.duration", "count") < 200


def test_latencies_count_every_job_of_a_burst(rig, otel, monkeypatch):
    """The meter's clock is set ahead, as if the burst had waited for so long."""
    x = gpuq.empty(4, "u4")
    monkeypatch.setattr(meter, "MEASURED_RATE", 5.0)
    otel.instrument()
    for _ in range(10):
        gpuq.fill(x, 0).result(PATIENCE)
    rig.hold()
    burst = [gpuq.fill(x, 0) for _ in range(200)]
    monkeypatch.setattr(meter, "perf_counter", lambda: time.perf_counter() + 1000)
    rig.open()
    burst[-1].result(PATIENCE)
    assert [otel.total("gpuq.job.latency.within", le=le) for le in ("10.0", "+Inf")] == [10, 210]
    assert 200 * 1000 < otel.total("gpuq.job.latency") < 201 * 1000 + 210 * PATIENCE


def test_any_tenant_s_name_can_be_exported(otel):
    with open_scheduler(), otel.span("request"):
        for tenant in None, "", "caf\udce9":
            with gpuq.scope(tenant, tenant=tenant):
                job = gpuq.fill(gpuq.empty(4), 0)
    for name, field in ("gpuq.jobs", "value"), ("gpuq.job.wait.duration", "count"):
        points = otel.points(name, outcome="done")
        found = {point.attributes.get("tenant"): getattr(point, field) for point in points}
        assert found == {None: 2, r"caf\udce9": 1}
    span = otel.spans()[job.id]
    assert (span.name, span.attributes["gpuq.tenant"]) == (r"caf\udce9/fill", r"caf\udce9")


def test_only_the_latest_provider_gets_the_counts(gpu, otel):
    other = Backend()
    for latest, former in (other, otel), (otel, other):
        latest.instrument()
        gpuq.fill(gpuq.empty(4), 0).result(PATIENCE)
        assert (latest.total("gpuq.jobs"), former.points("gpuq.jobs")) == (1, [])


def test_a_job_s_span_is_a_child_of_the_one_at_its_call(otel, tmp_path):
    jobs = {}

    def request(name):
        with otel.span(name) as parent, gpuq.scope(name, tenant="a"):
            jobs[parent] = [increment(x), graph.replay()]

    with open_scheduler(2, log=tmp_path / "log"):
        x = counter()
        with gpuq.record() as graph:
            increment(x), increment(x, device=1)
        for thread in [in_thread(lambda name=name: request(name)) for name in "abc"]:
            thread.join()
    events = {e["job"]: e for e in map(json.loads, (tmp_path / "log").read_text().splitlines())}
    spans = otel.spans()
    for parent, (job, replay) in jobs.items():
        assert spans[job.id].parent == spans[replay.id].parent == parent.get_span_context()
        span, event = spans[job.id], events[job.id]
        times = [time / 1e9 for time in (span.start_time, span.events[0].timestamp, span.end_time)]
        logged = [event[key] for key in ("queued_at", "started_at", "done_at")]
        assert times == pytest.approx(logged, abs=0.05) and times == sorted(times)
        assert (span.name, span.attributes["gpuq.tenant"]) == (job.name, "a")
        assert spans[replay.id].attributes["gpuq.job.steps"] == 2
        assert spans[replay.id].attributes["gpuq.job.gpu.duration"] == replay.gpu_time
    kinds = [span.attributes["gpuq.job.kind"] for span in spans.values()]
    assert kinds.count("dispatch") == kinds.count("replay") == 3 and "move" in kinds


@pytest.mark.parametrize("flags", [0, 1])
def test_only_a_sampled_parent_gets_children(otel, flags):
    remote = trace.NonRecordingSpan(trace.SpanContext(1, 2, True, trace.TraceFlags(flags)))
    with open_scheduler():
        x = counter()
        with trace.use_span(remote):
            job = gpuq.fill(x, 1)
    assert list(otel.spans()) == [job.id] * flags


def test_a_failure_marks_its_span(otel, gate):
    with open_scheduler(), otel.span("request"):
        x = counter()
        held, dropped = gate.hold(x), increment(x)
        assert dropped.cancel()
        error = gate.fail()
        with contextlib.suppress(gpuq.ShaderError):
            held.result(PATIENCE)
    failed, cancelled = otel.spans()[held.id], otel.spans()[dropped.id]
    assert failed.status.description == f"ShaderError: {error}"
    assert failed.attributes["error.type"] == "ShaderError" and not failed.events
    assert cancelled.status.is_unset and cancelled.attributes["gpuq.job.outcome"] == "cancelled"


def test_an_sdk_that_raises_costs_a_warning_and_no_job(otel, caplog, monkeypatch):
    def broken(*args, **keywords):
        raise RuntimeError("no room")

    with open_scheduler(), otel.span("request"):
        monkeypatch.setattr(otel.tracers.sampler, "should_sample", broken)
        assert value(counter()) == 0
    assert "OpenTelemetry is losing events. Writing raised RuntimeError('no room')" in caplog.text
    assert otel.total("gpuq.jobs") == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_global_providers_may_be_set_later_and_after_a_fork(script):
    program = """
    import os, sys, gpuq
    gpuq.telemetry.instrument()
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider, export
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    reader = export.PeriodicExportingMetricReader(export.ConsoleMetricExporter())
    metrics.set_meter_provider(MeterProvider([reader]))
    trace.set_tracer_provider(tracers := TracerProvider())
    tracers.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    with gpuq.Scheduler(), trace.get_tracer("").start_as_current_span("request"):
        gpuq.zeros(4)
    """
    out, _ = script(program, OPENBLAS_NUM_THREADS="1")
    for text in '"gpuq.job.kind": "fill"', '"gpuq.jobs"', '"gpuq.job.gpu.duration",':
        assert text in out


def test_mistakes(script):
    with pytest.raises(gpuq.ArgumentError, match="meter_provider must be an OpenTelemetry Meter"):
        gpuq.telemetry.instrument(meter_provider=InMemoryMetricReader())
    program = """
    import sys, gpuq
    sys.modules["opentelemetry"] = None
    gpuq.telemetry.instrument()
    """
    assert "extra `otel`" in script(program, status=1)[1]

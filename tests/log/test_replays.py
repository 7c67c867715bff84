"""A logged replay runs as any other does, and its steps have the events of the plain calls."""

import dataclasses
import itertools
import json
import random

import pytest
from structlog.contextvars import bound_contextvars
from support import increment, kernel, open_scheduler
from support.common import PATIENCE, assign
from support.logs import ROUNDING, Log
from support.narrowings import WAVE, with_small_waves
from support.rig import Rig, counter, until, value

import gpuq
from gpuq import lang
from gpuq.device import commands
from gpuq.device.queue import Queue
from gpuq.log.schema import KEYS

OFTEN = 12  # replays, after which a graph's commands are kept
WATCHING = [{"timing": True}, {"log": True}, {"log": True, "log_steps": False}]


@gpuq.jit
def checked(source, target, bad):
    i = lang.index()
    assert not bad, "as asked"
    target[i] = source[i] + 1


@pytest.fixture
def log(path):
    return Log(path)


@pytest.fixture
def one_segment(monkeypatch):
    monkeypatch.setattr("gpuq.graph.segments.BATCH_SECONDS", 10.0)


def recording(calls):
    with gpuq.record() as graph:
        calls()
    return graph


def chain(x, steps=6):
    for step in range(steps):
        increment(x, name=f"step {step}")


def hops(x, stages):
    for stage in range(stages):
        increment(x, device=stage % 2, name=f"a{stage}"), increment(x, device=stage % 2, name="b")


def error_of(job):
    try:
        job.result(PATIENCE)
    except gpuq.GpuqError as error:
        return type(error).__name__
    return None


def kind_of(text):
    return text and text.partition(":")[0]


@pytest.mark.parametrize("options", WATCHING, ids=str)
def test_watching_sends_the_same_commands(path, monkeypatch, one_segment, options):
    submit, keep, sent = Queue.submit, Queue.keep, []

    def note(batch):
        watching = commands.Mark, commands.Stamp, commands.Label
        sent.append([type(c) for c in commands.decode(batch) if not isinstance(c, watching)])
        return batch

    def run(**options):
        with open_scheduler(**options):
            x, y = counter(), counter()
            graph = recording(lambda: (chain(x), assign(x, y), chain(gpuq.zeros_like(x))))
            graph.prepare().result(PATIENCE)
            sent.clear()
            for _ in range(OFTEN):
                graph.replay().result(PATIENCE)
            return sent.copy(), gpuq.stats().memory_used, value(y)

    monkeypatch.setattr(Queue, "submit", lambda q, batch, marks=0: submit(q, note(batch), marks))
    monkeypatch.setattr(Queue, "keep", lambda queue, batch: keep(queue, note(batch)))
    plain = run()
    assert plain[0][-1] == [commands.Execute]
    assert run(**options | ({"log": path} if "log" in options else {})) == plain


def test_each_step_has_the_event_of_its_call(log):
    def calls():
        gpuq.fill(a, 1), increment(a, name="first"), gpuq.copy(a, out=b)
        with gpuq.scope("layer", priority="low"):
            increment(b)

    def facts(events):
        ids = [event["job"] for event in events]
        same = "event", "name", "kind", "device", "stream", "priority", "queue", "bytes"
        return [
            [event[key] for key in (*same, "gpuq_tenant", "request_id")]
            + [[ids.index(job) for job in event["after"] if job in ids], sorted(event)]
            for event in events
        ]

    with log.open():
        a, b = counter(), counter()
        with gpuq.scope("recording"):
            graph = recording(calls)
        with gpuq.scope("request", tenant="t", priority="low"), bound_contextvars(request_id="r"):
            increment(a).result(PATIENCE)  # which builds the pipeline
            first = increment(a)
            first.result(PATIENCE)
            calls()
            jobs = [graph.replay() for _ in range(OFTEN)]
    plain = [log.events[job] for job in sorted(log.events) if first.id < job < jobs[0].id]
    for job in jobs:
        steps = log.steps(job)
        assert facts(steps) == facts(plain)
        assert sum(step["gpu_us"] for step in steps) == pytest.approx(job.gpu_time * 1e6, abs=0.01)
        assert (log[job]["queue"], log[job]["gpu_us"], log[job]["kind"]) == ("host", None, "replay")
        assert "gpuq_steps" not in log[job]
    for before, job in itertools.pairwise(jobs):
        assert log.steps(before)[1]["job"] in log.steps(job)[0]["after"]  # the last to write `a`


def test_each_step_has_its_own_time_with_many_replays_in_flight(log, one_segment):
    slow = kernel("for (uint r = 0u; r < 60000u; r++) x[i] = x[i] * x[i] + r;", name="slow")
    with log.open():
        x = counter(512)
        graph = recording(lambda: (chain(x), gpuq.dispatch(slow, x, 512, threads=512), chain(x)))
        for _ in range(3):
            jobs = [graph.replay() for _ in range(5)]
            jobs[-1].result(PATIENCE)
    steps = [step for job in jobs for step in log.steps(job)]
    for before, step in itertools.pairwise(steps):
        assert (step["started_at"] - before["started_at"]) * 1e6 >= before["gpu_us"] - ROUNDING
    longest = [max(log.steps(job), key=lambda step: step["gpu_us"])["name"] for job in jobs]
    assert longest.count("slow") >= 3


@pytest.mark.parametrize("stages", [1, 3, 40], ids=["one stage", "several", "a long replay"])
@pytest.mark.parametrize("by_steps", [True, False])
def test_stages_on_several_devices(log, gate, stages, by_steps):
    with log.open(2, log_steps=by_steps):
        x = counter()
        graph = recording(lambda: hops(x, stages))
        held = gate.hold(x)
        with bound_contextvars(request_id="r"):
            job = graph.replay()
        later = increment(x, device=(stages - 1) % 2)
        gate.open()
        assert value(x) == 2 * stages + 1
    assert log.of("replay") == [log[job]]
    assert set(log[later]["after"]) <= log.events.keys()
    if not by_steps:
        assert (log[job]["gpuq_steps"], log[job]["request_id"]) == (2 * stages, "r")
        assert log[job]["gpu_us"] == pytest.approx(job.gpu_time * 1e6, abs=0.001)
        assert held.id in log[job]["after"] and job.id in log[later]["after"]
        assert {event["job"] for event in log.of("dispatch")} == {held.id, later.id}
        parts = log[job].get("gpuq_parts", [log[job]])
        assert sorted(part["device"] for part in parts) == [0, 1][:stages]
        assert sum(part["gpu_us"] for part in parts) == pytest.approx(log[job]["gpu_us"], abs=0.01)
        return
    steps = log.steps(job)
    expected = [(name, stage % 2, "r") for stage in range(stages) for name in (f"a{stage}", "b")]
    assert [(step["name"], step["device"], step["request_id"]) for step in steps] == expected
    assert sum(step["gpu_us"] for step in steps) == pytest.approx(job.gpu_time * 1e6, abs=0.1)
    for before, step in itertools.pairwise([log[held], *steps]):
        assert before["job"] in step["after"] and step["queued_at"] < log[later]["queued_at"]
    assert steps[-1]["job"] in log[later]["after"] and job.id not in log[later]["after"]


@pytest.mark.parametrize(("devices", "length"), [(1, 1), (1, 12), (2, 8), (2, 70)])
@pytest.mark.parametrize("seed", range(4))
def test_steps_follow_and_are_followed_as_their_calls_are(tmp_path, gate, devices, length, seed):
    """Random programs on parts of buffers, behind a gate so that no job ends before the last."""

    def calls(buffers, prefix, count):
        rng = random.Random(f"{seed} {prefix}")
        for number in range(count):
            a, b = (each[64 * rng.randrange(3) :][:128] for each in rng.sample(buffers, 2))
            name, device = f"{prefix} {number}", rng.randrange(devices)
            gpuq.dispatch(checked, a, b, False, threads=4, device=device, name=name)

    def run(name, recorded):
        log = Log(tmp_path / name)
        gate.opened.clear()
        with log.open(devices):
            buffers = [gpuq.zeros(256, "i4") for _ in range(4)]
            graph = recording(lambda: calls(buffers, "step", length))
            held = gate.hold(counter())
            for each in buffers:
                gpuq.dispatch(checked, each, each, False, threads=4, after=[held], name="first")
            calls(buffers, "before", 5)
            for _ in range(2):
                graph.replay() if recorded else calls(buffers, "step", length)
            calls(buffers, "after", 5)
            gate.open()
        ids = sorted(event["job"] for event in log.of("dispatch"))
        return [
            (event["name"], [ids.index(job) for job in event["after"] if job in ids])
            for event in map(log.events.get, ids)
        ]

    assert run("replayed", True) == run("plain", False)


def test_a_job_names_the_step_that_wrote_its_part_of_a_caller_s_buffer(log, gate):
    @gpuq.recorded(by="shape")
    def model(a, b):
        chain(a, 2), increment(b, name="b")

    with log.open():
        x = counter(192)
        a, b = x[64:128], x[128:]
        model(a, b).result(PATIENCE)
        held = gate.hold(a)
        job = model(a, b)
        reads = [gpuq.download(each) for each in (a, b)]
        told = gpuq.download(b), increment(b, after=[job])
        gate.open()
    first, second, other = log.steps(job)
    assert held.id in first["after"] and held.id not in other["after"]
    assert [log[each]["after"] for each in reads] == [[second["job"]], [other["job"]]]
    assert {job.id, other["job"], told[0].id} <= set(log[told[1]]["after"])


def test_a_job_names_the_step_that_wrote_its_buffer_long_ago(log):
    with log.open():
        a, b = counter(), counter()
        job = recording(lambda: (increment(a), chain(b))).replay()
        job.result(PATIENCE)
        later = increment(a)
    assert log[later]["after"] == [log.steps(job)[0]["job"]]


@pytest.mark.parametrize("by_steps", [True, False])
def test_steps_that_are_sliced_or_jobs_of_their_own(log, by_steps):
    size = 16 * WAVE * 64
    with log.open(2, narrow=with_small_waves, slice_seconds=1e-9, log_steps=by_steps):
        x, far = counter(size), counter(size, device=1)
        graph = recording(lambda: (chain(x, 2), gpuq.copy(x, out=far), increment(far)))
        jobs = [graph.replay() for _ in range(3)]
        assert value(far) == 7
    for job in jobs:
        events = log.steps(job) if by_steps else [log[job]]
        kinds = ["dispatch", "dispatch", "copy", "dispatch"] if by_steps else ["replay"]
        assert [event["kind"] for event in events] == kinds
        assert sum(each["gpu_us"] for each in events) == pytest.approx(job.gpu_time * 1e6, abs=0.1)
    assert len(log.of("dispatch")) == 9 * by_steps


def test_a_graph_by_shape_with_each_request_s_buffers(log, one_segment):
    @gpuq.recorded(by="shape")
    def model(x, out):
        hidden = gpuq.empty_like(x)
        assign(x, hidden, name="in"), chain(hidden, 3), assign(hidden, out, name="out")

    jobs = {}
    with log.open():
        for request in range(OFTEN):
            with bound_contextvars(request_id=request):
                x, out = gpuq.zeros(4, "u4"), gpuq.empty(4, "u4")
                jobs[request] = model(x, out), out
        assert {value(out) for _, out in jobs.values()} == {5}
    for request, (job, _) in jobs.items():
        names = "in", "step 0", "step 1", "step 2", "out"
        assert [(s["name"], s["request_id"]) for s in log.steps(job)] == [
            (n, request) for n in names
        ]


@pytest.mark.parametrize("devices", [1, 2])
def test_steps_fail_as_their_calls_do(log, devices):
    """Random programs with failed checks, each as plain calls and as a graph."""

    def calls(seed, buffers):
        rng, jobs = random.Random(seed), []
        for step in range(8):
            a, b = rng.sample(buffers, 2)
            bad, device = rng.random() < 0.15, rng.randrange(devices)
            jobs.append(gpuq.dispatch(checked, a, b, bad, threads=4, device=device, name=str(step)))
        return jobs

    cases = []
    with log.open(devices):
        for seed in range(12):
            plain, recorded = ([gpuq.zeros(4, "i4") for _ in range(4)] for _ in range(2))
            with gpuq.record() as graph:
                calls(seed, recorded)
            cases += [(calls(seed, plain), graph.replay()) for _ in range(2)]
        for jobs, replay in cases:
            assert any([*map(error_of, jobs)]) == bool(error_of(replay))
    seen = set()
    for jobs, replay in cases:
        expected, found = (
            {event["name"]: (kind_of(event["error"]), kind_of(event["cause"])) for event in events}
            for events in ([log[job] for job in jobs], log.steps(replay))
        )
        assert found == expected and kind_of(log[replay]["error"]) == error_of(replay)
        seen |= {error for error, _ in found.values()}
    assert seen == {None, "KernelError", "DependencyError"}


@pytest.mark.parametrize("stages", [1, 3, 40])
@pytest.mark.parametrize("by_steps", [True, False])
def test_a_cancelled_replay(log, gate, stages, by_steps):
    with log.open(2, log_steps=by_steps):
        x = counter()
        graph = recording(lambda: hops(x, stages))
        gate.hold(x)
        job = graph.replay()
        assert job.cancel()
        gate.open()
    events = [log[job], *(log.steps(job) if by_steps else ())]
    assert len(events) == 1 + 2 * stages * by_steps
    assert {(event["event"], event["started_at"]) for event in events} == {("job.cancelled", None)}


def test_a_lost_device_fails_every_step(path):
    with open_scheduler(log=path):
        x, rig = counter(), Rig()
        graph = recording(lambda: chain(x))
        rig.hold()
        job = graph.replay()
        rig.lose()
        assert error_of(job) == "DeviceLostError"
    events = map(json.loads, path.read_text().splitlines())
    errors = [kind_of(each["error"]) for each in events if each["name"].startswith("step")]
    assert errors == ["DeviceLostError"] * 6


def test_steps_on_a_queue_with_no_timestamps_have_no_time(path, one_segment):
    def untimed(info):
        families = [dataclasses.replace(each, timestamp_bits=0) for each in info.queue_families]
        return dataclasses.replace(info, queue_families=tuple(families))

    with open_scheduler(narrow=untimed, log=path):
        x = counter()
        graph = recording(lambda: chain(x))
        for _ in range(OFTEN):
            graph.replay()
        assert value(x) == 6 * OFTEN
    steps = [e for e in map(json.loads, path.read_text().splitlines()) if e["kind"] == "dispatch"]
    assert [(step["gpu_us"], bool(step["started_at"])) for step in steps] == [(None, True)] * 72


def test_an_empty_graph(log, monkeypatch):
    monkeypatch.setenv("GPUQ_LOG_STEPS", "0")
    with log.open():
        job = recording(lambda: None).replay()
    assert {key: log[job][key] for key in log[job].keys() - KEYS} == {"gpuq_steps": 0}
    assert job.gpu_time == 0


def test_timing_gives_a_replay_the_time_of_all_its_segments(rigged):
    with rigged(timing=True) as rig:
        x = counter()
        job = recording(lambda: [rig.work(x, seconds=0.01) for _ in range(5)]).replay()
        job.result(PATIENCE)
    assert len(rig.batches) == 5 and job.gpu_time == pytest.approx(0.05)


def test_query_pools_go_with_their_graph(log, one_segment):
    def pools():
        gpuq.synchronize().result(PATIENCE)
        return sum(kind == "QueryPool" for kind, _ in list(context.named))

    with log.open() as scheduler:
        x = counter()
        context = scheduler._engine.devices[0].opened.logical._context
        graph = recording(lambda: chain(x))
        for _ in range(OFTEN):
            graph.replay().result(PATIENCE)
        before = pools()
        for _ in range(OFTEN):
            graph.replay().result(PATIENCE)
        assert pools() == before
        graph.free()
        until(lambda: pools() == before - 1)

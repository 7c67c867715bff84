"""A sampled log has some of the jobs, but every failure, and scopes whole."""

import asyncio
import random
from collections import Counter

import numpy as np
import pytest
from structlog.contextvars import bound_contextvars
from support import increment
from support.common import LARGE, PATIENCE, assign
from support.logs import Log
from support.rig import counter

import gpuq
from gpuq.scheduler.core import meter


@pytest.fixture
def log(path):
    meter.draw.__self__.seed(0)
    return Log(path)


def test_jobs_are_kept_by_chance_and_say_so(log, monkeypatch):
    monkeypatch.setenv("GPUQ_LOG_SAMPLE", "0.25")
    state = random.getstate()
    with log.open():
        x = counter()
        jobs = [increment(x) for _ in range(800)]
    assert 150 < len(log.of("dispatch")) < 250
    assert {event["gpuq_sample"] for event in log.events.values()} == {0.25}
    assert all(job.gpu_time > 0 for job in jobs) and random.getstate() == state


def test_a_scope_is_kept_whole_or_not_at_all(log):
    with log.open(2, log_sample=0.5):
        x = counter()
        with gpuq.record() as graph:
            increment(x), increment(x)
        for request in range(20):
            with gpuq.scope("request"), bound_contextvars(request_id=request):
                with gpuq.scope("inner"), gpuq.span("decode"):
                    graph.replay()
                assign(np.ones(LARGE, "u4"), np.zeros(LARGE, "u4"), device=1)
    kinds = "span", "replay", "dispatch", "download"
    seen = Counter((e["request_id"], e["kind"]) for e in log.events.values() if "request_id" in e)
    kept = {request for request, _ in seen}
    assert 4 < len(kept) < 16
    assert {tuple(seen[request, kind] for kind in kinds) for request in kept} == {(1, 1, 3, 1)}


async def test_a_batch_is_kept_with_any_request_in_it(log):
    @gpuq.batched(max_size=2, max_wait=PATIENCE)
    async def model(items):
        await gpuq.fill(gpuq.empty(4), 1)
        return items

    async def request(number):
        with bound_contextvars(request_id=number):
            async with gpuq.scope("request"), gpuq.scope("inner"), gpuq.span("request"):
                await model(number)

    with log.open(log_sample=0.25):
        for first in range(0, 120, 2):
            await asyncio.gather(request(first), request(first + 1))
    drawn = {event["request_id"] // 2 for event in log.of("span")}
    assert {event["request_id"][0] // 2 for event in log.of("fill")} == drawn != set()
    assert all(event["gpuq_sample"] == pytest.approx(1 - 0.75**2) for event in log.of("fill"))


@pytest.mark.parametrize("chance", [0, 0.999999])
def test_failures_are_always_kept_and_say_so(log, gate, chance):
    with log.open(log_sample=chance), bound_contextvars(request_id="r"):
        x = counter()
        with gpuq.record() as graph:
            increment(x), increment(x)
        jobs = [gate.hold(x), graph.replay(), increment(x)]
        assert jobs[-1].cancel()
        gate.fail()
        with pytest.raises(KeyError), gpuq.span("decode"):
            raise KeyError
        with pytest.raises(gpuq.GpuqError):
            gpuq.synchronize().result(PATIENCE)
    assert [log[job]["event"] for job in jobs] == ["job.failed", "job.failed", "job.cancelled"]
    assert log[jobs[1]].get("gpuq_steps") == (None if chance else 2) and log.of("span")
    for event in log.events.values():
        assert event.get("gpuq_sample") == (1 if event["error"] else chance or "absent")
        assert event["request_id"] == "r"


@pytest.mark.parametrize("bad", [-0.1, 10, float("nan"), "1%", True, [1]], ids=repr)
def test_a_bad_probability_is_refused(bad):
    with pytest.raises(gpuq.ArgumentError, match="log_sample must be a probability from 0 to 1"):
        gpuq.Scheduler(log_sample=bad)


@pytest.mark.parametrize("name", ["GPUQ_LOG_SAMPLE", "GPUQ_LOG_STEPS"])
def test_a_bad_variable_is_named_unless_its_option_wins(monkeypatch, name):
    monkeypatch.setenv(name, "some")
    with pytest.raises(gpuq.ArgumentError, match=f"{name} must be .* not 'some'"):
        gpuq.Scheduler()
    gpuq.Scheduler(log_sample=1, log_steps=True).close()

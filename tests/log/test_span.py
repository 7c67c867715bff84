"""`gpuq.span`: the host's work in the log."""

import asyncio
import json

import pytest
from structlog.contextvars import bound_contextvars
from support import increment
from support.common import PATIENCE
from support.logs import Log
from support.rig import counter, in_thread

import gpuq


@pytest.fixture
def log(path):
    return Log(path)


def test_a_span_is_a_job_of_its_scope_on_the_host(log):
    with log.open(2):
        x = counter(device=1)
        with (
            gpuq.use(1),
            gpuq.scope("request", tenant="t", priority="high"),
            bound_contextvars(request_id="r"),
            gpuq.span("outer"),
            gpuq.span("decode"),
        ):
            job = increment(x)
            job.result(PATIENCE)
        assert gpuq.stats().jobs == 3
    inner, outer = log.of("span")
    assert (inner["name"], outer["name"]) == ("request/decode", "request/outer")
    own = {"queue": "host", "batch": None, "gpu_us": None, "after": [], "event": "job.done"}
    shared = "device", "stream", "priority", "gpuq_tenant", "request_id"
    assert inner.items() >= (own | {key: log[job][key] for key in shared}).items()
    assert outer["started_at"] <= inner["started_at"] <= log[job]["queued_at"]
    assert log[job]["done_at"] <= inner["done_at"] <= outer["done_at"]


async def test_an_error_or_a_cancellation_passes_through_and_is_logged(log):
    @gpuq.span("wait")
    async def wait():
        await asyncio.Event().wait()

    with log.open():
        with pytest.raises(OSError, match="no such photo"):
            async with gpuq.span("read"):
                raise OSError("no such photo")
        task = asyncio.create_task(wait())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert gpuq.stats().failed == 0
    assert [(each["event"], each["error"]) for each in log.of("span")] == [
        ("job.failed", "OSError: no such photo"),
        ("job.cancelled", "CancelledError: "),
    ]


def test_a_decorated_function_may_run_in_many_threads(log):
    double = gpuq.span("double")(lambda number: 2 * number)
    with log.open():
        for thread in [in_thread(lambda: [*map(double, range(100))]) for _ in range(4)]:
            thread.join()
        assert double(number=4) == 8
    assert len(log.of("span")) == 401 and len({each["stream"] for each in log.of("span")}) == 5


def test_a_span_in_a_recording_is_no_step(log):
    with log.open():
        x = counter()
        with gpuq.record() as graph, gpuq.span("recording"):
            increment(x)
        jobs = [graph.replay() for _ in range(2)]
    assert len(log.of("span")) == 1 and [len(log.steps(job)) for job in jobs] == [1, 1]


def test_only_a_log_makes_it_start_the_scheduler(script, path):
    program = """
    import gpuq, threading
    with gpuq.span("first"):
        print(threading.active_count() > 1)
    """
    assert script(program)[0] == "False\n"
    assert script(program, GPUQ_LOG=path.name)[0] == "True\n"
    assert json.loads(path.read_text())["name"] == "first"


def test_mistakes():
    with pytest.raises(gpuq.ArgumentError, match=r'gpuq.span\("decode"\)'):
        gpuq.span(print)
    with pytest.raises(gpuq.ArgumentError, match="generator"):
        gpuq.span("frames")(lambda: (yield))
    block = gpuq.span("once")
    with block, pytest.raises(gpuq.ArgumentError, match="already open"), block:
        pass

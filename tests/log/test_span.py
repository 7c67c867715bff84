"""`gpuq.span`: the host's work in the log."""

import asyncio
import functools
import json
import os
import sys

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


def test_an_error_that_cannot_be_printed_passes_through(log):
    class UnprintableError(Exception):
        def __str__(self):
            return self.missing

    with log.open(), pytest.raises(UnprintableError), gpuq.span("read"):
        raise UnprintableError
    assert log.of("span")[0]["error"] == "UnprintableError: <exception str() failed>"


def test_a_clean_exit_and_a_closed_generator_are_no_failures(log):
    def frames():
        with gpuq.span("frames"):
            yield

    with log.open():
        generator = frames()
        next(generator), generator.close()
        for status in None, 0, 1:
            with pytest.raises(SystemExit), gpuq.span("exit"):
                sys.exit(status)
    assert [each["event"] for each in log.of("span")] == ["job.done"] * 3 + ["job.failed"]


@pytest.mark.parametrize("wrap", [lambda function: function, functools.partial])
async def test_an_object_s_async_call_is_timed_to_its_end(log, wrap):
    class Decoder:
        async def __call__(self):
            await asyncio.to_thread(gpuq.span("inner")(lambda: None))

    with log.open():
        await gpuq.span("outer")(wrap(Decoder()))()
    assert [each["name"] for each in log.of("span")] == ["inner", "outer"]


@pytest.mark.parametrize(
    "variables", [{"GPUQ_LOG": ""}, {"GPUQ_LOG": "1"}, {"GPUQ_LOG": "-", "GPUQ_DEVICES": "99"}]
)
def test_it_starts_no_scheduler(script, variables):
    program = """
    import gpuq, threading
    with gpuq.span("first"):
        pass
    print(threading.active_count())
    """
    assert script(program, **variables) == ("1\n", "")


@pytest.mark.parametrize("start", ["gpuq.devices()", "gpuq.configure()"])
def test_the_latest_spans_wait_for_the_default_scheduler(script, path, start):
    program = f"""
    import gpuq
    from structlog.contextvars import bound_contextvars
    for frame in range(1100):
        with bound_contextvars(frame=frame), gpuq.scope("load"), gpuq.span("early"):
            pass
    with gpuq.span("around"):
        {start}
    """
    script(program, GPUQ_LOG=path.name)
    *early, around = map(json.loads, path.read_text().splitlines())
    expected = [("load/early", frame) for frame in range(1100 - 1024, 1100)]
    assert [(each["name"], each["frame"]) for each in early] == expected
    assert around["name"] == "around"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_spans_on_either_side_of_a_fork(script, path):
    program = """
    import gpuq, os, sys, warnings
    warnings.simplefilter("ignore", DeprecationWarning)

    def in_child(name, work):
        if not os.fork():
            with gpuq.span(name):
                work()
            sys.exit()
        assert os.wait()[1] == 0

    with gpuq.span("parent"):
        pass
    in_child("with a GPU", lambda: gpuq.download(gpuq.zeros(4)).result())
    gpuq.download(gpuq.zeros(4)).result()
    in_child("with none", lambda: None)
    """
    script(program, GPUQ_LOG=path.name)
    events = map(json.loads, path.read_text().splitlines())
    assert [each["name"] for each in events if each["kind"] == "span"] == ["with a GPU", "parent"]


def test_mistakes():
    with pytest.raises(gpuq.ArgumentError, match=r'gpuq.span\("decode"\)'):
        gpuq.span(print)
    with pytest.raises(gpuq.ArgumentError, match="generator"):
        gpuq.span("frames")(lambda: (yield))
    block = gpuq.span("once")
    with block, pytest.raises(gpuq.ArgumentError, match="already open"), block:
        pass

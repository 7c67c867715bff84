"""How far one job's failure reaches, and who hears of it."""

import asyncio

import numpy as np
import pytest
from support import increment
from support.common import PATIENCE, assign, each_path, ramp, read, same
from support.rig import until

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


def error_of(job):
    with pytest.raises(gpuq.GpuqError) as caught:
        job.result(PATIENCE)
    assert job.done()
    return caught.value


def blames(job, first):
    error = error_of(job)
    return type(error) is gpuq.DependencyError and error.__cause__ is first


def spoil(gate, *buffers):
    job, first = gate.hold(*buffers), gate.fail()
    assert error_of(job) is first
    return first


def test_every_await_raises_the_error(run, gate):
    async def main():
        job, first = gate.hold(), gate.fail()
        for _ in range(2):
            with pytest.raises(gpuq.ShaderError) as caught:
                await job
            assert caught.value is first
        await gpuq.synchronize()

    run(main)


@each_path
@pytest.mark.parametrize("early", [True, False], ids=["queued before", "queued after"])
def test_failure_follows_the_data_and_names_the_first_error(gate, early, n):
    x, y, z = (gpuq.zeros(n, "u4") for _ in range(3))
    far, apart = gpuq.zeros(n, "u4", device=1), gpuq.zeros(n, "u4")
    gate.hold(x) if early else spoil(gate, x)
    jobs = [assign(x, y), gpuq.copy(y, out=z), gpuq.copy(z, out=far), increment(far[1:])]
    jobs += [gpuq.download(far), gpuq.download(x)]
    increment(apart)
    first = gate.fail() if early else gate.error
    assert [blames(job, first) for job in jobs] == [True] * 6
    assert str(first) in str(error_of(jobs[-1]))
    same(apart, np.ones(n, "u4"))


@each_path
def test_failure_follows_after(gate, n):
    x, array, held = gpuq.zeros(4, "u4"), ramp(n), gate.hold()
    jobs = [increment(x, after=[held]), increment(array, after=[held])]
    jobs.append(increment(ramp(4), after=[jobs[1]]))
    first = gate.fail()
    assert error_of(held) is first
    jobs += [increment(ramp(4), after=[held]), gpuq.download(x)]
    assert [blames(job, first) for job in jobs] == [True] * 5


@each_path
def test_a_failed_job_leaves_its_arrays_unchanged_and_free(gate, n):
    x, array = gpuq.zeros(n, "u4"), ramp(n)
    first = spoil(gate, x)
    assert blames(assign(x, array), first)
    assert blames(gpuq.download(x, out=array), first)
    increment(array).result()
    same(array, ramp(n) + 1)


def test_only_the_bytes_that_it_should_have_written_are_spoilt(gate):
    x, source = gpuq.asarray(ramp(256)), gpuq.asarray(ramp(64))
    job, first = assign(source, x[64:128], after=[gate.hold()]), gate.fail()
    assert blames(job, first)
    same(source, ramp(64))
    same(x[:64], ramp(64))
    same(x[128:], ramp(256)[128:])
    assert blames(gpuq.download(x.view("u1")[:257]), first)


OVERWRITES = {
    "upload": lambda x: gpuq.upload(np.full(x.size, 5, "u4"), out=x),
    "copy": lambda x: gpuq.copy(gpuq.asarray(np.full(x.size, 5, "u4")), out=x),
    "far copy": lambda x: gpuq.copy(gpuq.asarray(np.full(x.size, 5, "u4"), device=1), out=x),
    "fill": lambda x: gpuq.fill(x, 5),
}


@each_path
@pytest.mark.parametrize("how", OVERWRITES)
def test_overwriting_mends_just_what_it_covers(gate, how, n):
    x = gpuq.zeros(n, "u4")
    gate.hold(x)
    OVERWRITES[how](x[1:])
    first = gate.fail()
    same(x[1:], np.full(n - 1, 5, "u4"))
    assert blames(gpuq.download(x), first)
    OVERWRITES[how](x[:1])
    increment(x)
    same(x, np.full(n, 6, "u4"))


@pytest.mark.parametrize("start", [0, 1])
def test_a_kernel_mends_nothing_since_it_may_skip_bytes(gate, start):
    x = gpuq.zeros(4, "u4")
    first = spoil(gate, x)
    assign(ramp(4), x[start:])
    assert blames(gpuq.download(x[start:]), first)


def test_a_dropped_job_fails_its_readers(gate):
    x = gpuq.zeros(4, "u4")
    job = increment(x, after=[gate.hold()])
    reader = gpuq.download(x)
    assert job.cancel()
    gate.open()
    first = error_of(job)
    assert isinstance(first, gpuq.JobCancelledError) and blames(reader, first)


def test_recycled_memory_carries_no_failure(gate):
    x = gpuq.zeros(64, "u4")
    spoil(gate, x)
    x.free()
    y = gpuq.empty(64, "u4")
    assign(ramp(64), y)
    same(y, ramp(64) + 1)


def test_a_kernel_whose_pipeline_failed_is_tried_again(gate):
    spoil(gate)
    gate.error = None
    assert gate.hold().result(PATIENCE) is None


def test_an_error_that_nobody_awaited_is_logged_and_raised_once(gate, caplog, capsys):
    x = gpuq.zeros(4, "u4")
    gate.hold(x, name="forgotten")
    for _ in range(10):
        increment(x)
    marks, first = [gpuq.synchronize(), gpuq.synchronize()], gate.fail()
    assert error_of(marks[0]) is first
    assert marks[1].result() is None and gpuq.synchronize().result() is None
    wait_for_log(caplog)
    until(lambda: "forgotten" in caplog.text)
    assert str(first) in caplog.text
    assert len(caplog.records) <= 2 and capsys.readouterr().out == ""


def wait_for_log(caplog):
    """The thread that retires a job wakes its waiters first, and logs after."""

    async def poll():
        async with asyncio.timeout(PATIENCE):
            while not caplog.records:  # noqa: ASYNC110
                await asyncio.sleep(0.001)

    asyncio.run(poll())


async def test_an_error_that_was_awaited_is_neither_logged_nor_raised_again(gate, caplog):
    gathered = asyncio.gather(gate.hold(), gpuq.synchronize(), return_exceptions=True)
    await asyncio.sleep(0)
    first = gate.fail()
    assert await gathered == [first, None]
    assert caplog.records == []


async def test_an_await_that_gave_up_has_not_seen_the_error(gate):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(gate.hold(), 0.001)
    gate.fail()
    with pytest.raises(gpuq.ShaderError):
        await gpuq.synchronize()


async def test_only_a_synchronize_that_covers_the_job_raises(gate):
    async def other():
        gate.hold(device=1)
        return gpuq.current_stream(1)

    stream = await asyncio.create_task(other())
    first = gate.fail()
    with pytest.raises(gpuq.ShaderError):
        await gate.hold(device=1)
    await gpuq.synchronize(0)
    await gpuq.current_stream(1).synchronize()
    assert error_of(stream.synchronize()) is first
    await gpuq.synchronize()
    assert read(gpuq.zeros(1, device=1)) == 0

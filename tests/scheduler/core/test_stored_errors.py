"""Errors that are kept for later: none is lost at any number, and none keeps its caller alive."""

import asyncio
import contextlib
import gc
import pickle
import threading
import weakref

import pytest
from support import increment, kernel, open_scheduler
from support.rig import PATIENCE, counter, value

import gpuq


@contextlib.contextmanager
def held(*buffers):
    """Jobs on these buffers stay unsent during the block."""
    release = threading.Event()
    gpuq.vulkan.record(lambda _: release.wait(PATIENCE), writes=buffers)
    try:
        yield
    finally:
        release.set()


def spoiled():
    x = counter()
    with held(x):
        assert gpuq.fill(x, 1).cancel()
    return x


class Local:
    pass


@pytest.mark.parametrize("how", ["its own", "a reader's", "a callback's"])
def test_a_stored_error_keeps_no_frame(gpu, how):
    x, watches = counter(), []

    def request():
        local = Local()
        watches.append(weakref.ref(local))
        with held(x):
            if how == "a callback's":
                job = gpuq.vulkan.record(lambda _: local.absent, writes=[x])
            else:
                job = gpuq.fill(x, 1)
                job.cancel()
        with contextlib.suppress(gpuq.GpuqError):
            (gpuq.download(x) if how == "a reader's" else job).result(PATIENCE)
        return job

    job = request()
    gpuq.synchronize().result(PATIENCE)
    gc.collect()
    assert watches[0]() is None
    with pytest.raises(gpuq.GpuqError) as first:
        job.result()
    with pytest.raises(gpuq.DependencyError) as later:
        gpuq.download(x).result(PATIENCE)
    assert later.value.__cause__ is first.value
    assert str(pickle.loads(pickle.dumps(first.value))) == str(first.value)


def test_a_callbacks_traceback_is_kept_as_text(gpu):
    with pytest.raises(gpuq.GpuqError) as caught:
        gpuq.vulkan.record(lambda _: 1 / 0).result(PATIENCE)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "1 / 0" in caught.value.__notes__[0]


async def fail_often(bad, count):
    out = gpuq.empty(4, "u4")
    for _ in range(count):
        last = gpuq.copy(bad, out=out)
    await asyncio.gather(last, return_exceptions=True)


async def test_no_wait_loses_its_error_behind_those_of_others(gpu):
    bad, out = spoiled(), counter()
    neighbours = [asyncio.create_task(fail_often(bad, 1500)) for _ in range(3)]
    gpuq.copy(bad, out=out)
    with pytest.raises(gpuq.DependencyError, match="request/copy"):  # noqa: PT012
        async with gpuq.scope("request"):
            gpuq.copy(bad, out=out)
            await asyncio.gather(*neighbours)
    with pytest.raises(gpuq.DependencyError):
        await gpuq.current_stream().synchronize()
    with pytest.raises(gpuq.DependencyError):
        await gpuq.synchronize()


async def test_a_program_that_never_synchronizes_keeps_few_errors():
    with open_scheduler() as scheduler:
        bad = spoiled()
        for _ in range(30):
            await fail_often(bad, 100)
        assert len(scheduler._engine.waits.failures._unseen) <= 1024


async def test_the_one_unseen_error_among_thousands_is_raised(gpu):
    bad, out = spoiled(), counter()
    with pytest.raises(gpuq.DependencyError, match="unseen"):  # noqa: PT012
        async with gpuq.scope():
            jobs = [increment(bad, name="unseen" if i == 1500 else None) for i in range(3000)]
            await asyncio.gather(gpuq.copy(bad, out=out), return_exceptions=True)
            await asyncio.gather(*jobs[:1500], *jobs[1501:], return_exceptions=True)


@pytest.mark.parametrize("rows", [32, 33, 200])
def test_a_scope_keeps_what_a_shared_update_needs_behind_a_dropped_read(gpu, rows):
    shared, ones = counter(64), gpuq.asarray([1] * 64, "u4")
    add = kernel("y[i] += x[i];", buffers="uint x, uint y")
    with held(ones), contextlib.suppress(TimeoutError), gpuq.scope():
        own = gpuq.empty((rows, 64), "u4")
        copies = [gpuq.copy(ones, out=row) for row in own]
        with contextlib.suppress(TimeoutError), gpuq.scope():
            gpuq.download(own)
            raise TimeoutError
        gpuq.dispatch(add, own[0], shared, 64, threads=64)
        needless = gpuq.copy(ones, out=gpuq.empty(64, "u4"))
        raise TimeoutError
    assert value(shared) == 1 and copies[0].result(PATIENCE) is None
    with pytest.raises(gpuq.JobCancelledError):
        needless.result(PATIENCE)


async def test_scopes_that_start_their_successors_keep_nothing_of_the_earlier(gpu):
    x, names, states = counter(), [], weakref.WeakSet()

    async def tick(left, tasks):
        async with gpuq.scope("tick"):
            job = increment(x)
            names.append(job.name), states.add(job._job.scope)
            if left:
                tasks.create_task(tick(left - 1, tasks))
            await asyncio.sleep(0)
        await job
        if not left:
            gc.collect()
            assert len(states) < 100

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(tick(500, tasks))
    assert set(names) == {"tick/inc", "tick/tick/inc"} and value(x) == 501

"""Where two features meet."""

import asyncio
import threading
import warnings

import numpy as np
import pytest
from support import increment, kernel
from support.rig import PATIENCE, counter, turns, value

import gpuq

LARGE = 1 << 18  # words: too many to copy during the call


@pytest.mark.parametrize("concurrency", [1, 4])
async def test_map_gives_no_short_list_when_fn_is_cancelled_from_inside(gpu, concurrency):
    gone = asyncio.get_running_loop().create_future()
    gone.cancel()

    async def fn(item):
        return await gone if item == 5 else item

    with pytest.raises(gpuq.JobCancelledError, match="cancellation of its own"):
        await gpuq.map(fn, range(10), concurrency=concurrency)


async def test_a_cancelled_caller_keeps_the_jobs_behind_its_batched_item(rig):
    go, taken = asyncio.Event(), asyncio.Event()

    @gpuq.batched(max_size=2)
    async def read(buffers):
        taken.set()
        await go.wait()
        return [(await gpuq.download(buffer)).tolist() for buffer in buffers]

    async def request():
        async with gpuq.scope():
            x = gpuq.zeros(2, "u4")
            rig.work(x)
            return await read(x)

    rig.plug()
    leaver, stayer = asyncio.create_task(request()), asyncio.create_task(request())
    await taken.wait()
    leaver.cancel()
    await turns()
    go.set()
    rig.open()
    assert await stayer == [1, 1] and leaver.cancelled()


async def test_an_error_outlives_a_waiter_that_is_cancelled_as_it_arrives(rig):
    x = counter()
    rig.plug()
    assert rig.work(x).cancel()
    waiter = asyncio.create_task(follower := rig.work(x))
    await turns()
    rig.open()
    while not follower.done():  # with the loop held, so that the waiter cannot wake
        threading.Event().wait(0.001)
    waiter.cancel()
    await turns()
    with pytest.raises(gpuq.DependencyError):
        await gpuq.synchronize()


def test_an_urgent_job_does_not_queue_behind_a_flood_that_is_short_of_memory(rigged):
    with rigged(memory_limit=4 << 20) as rig, gpuq.scope(priority="low"):
        rig.hold()
        flood = [gpuq.empty(3 << 18, "u4") for _ in range(8)]
        for x in flood:
            rig.work(x[:4], "flood")
        with gpuq.scope(priority="high"):
            rig.work(gpuq.empty(3 << 18, "u4")[:4], "urgent")
            rig.open()
        gpuq.synchronize().result(PATIENCE)
        assert rig.order.index("urgent") <= 2


def test_a_kernel_is_unknown_again_on_a_much_longer_buffer(rig):
    short, long = counter(4), counter(LARGE)
    total = kernel("x[0] += uint(x.length());", name="total")
    for _ in range(20):
        gpuq.dispatch(total, short, 1, threads=1).result()
    rig.hold()
    before = gpuq.stats().batches
    jobs = [gpuq.dispatch(total, long, 1, threads=1) for _ in range(100)]
    with pytest.raises(TimeoutError):
        jobs[0].result(0.05)
    assert jobs[-1].cancel() and gpuq.stats().batches - before <= 6
    assert sum(job.cancel() for job in reversed(jobs[:-1])) >= 90


def test_an_array_that_numpy_could_not_thaw_is_never_frozen(gpu):
    array = np.lib.stride_tricks.as_strided(np.zeros(LARGE, "u4"))
    gpuq.asarray(array)
    assert array.flags.writeable


def test_a_large_strided_subclass_counts_as_a_plain_array(gpu):
    class Stubborn(np.ndarray):
        def __getitem__(self, key):
            raise AssertionError

    plain = np.arange(6 << 20, dtype="u4").reshape(-1, 2).T
    assert np.array_equal(gpuq.download(gpuq.asarray(plain.view(Stubborn))).result(), plain)


def test_reading_a_growing_prefix_keeps_its_history_short(rig):
    rows, total = gpuq.zeros((200, 64), "u4"), counter(1)
    add = kernel("t[0] += x[x.length() - 1];", buffers="uint x, uint t")
    rig.plug()
    for row in range(200):
        increment(rows[row])
        gpuq.dispatch(add, rows[: row + 1], total, 1, threads=1)
    assert len(rows._span.resource.intervals) < 40
    rig.open()
    assert value(total) == 200


def test_fill_leaves_the_warning_filters_alone(gpu, monkeypatch):
    x = gpuq.empty(2, "f4")
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        gpuq.fill(x, 1.5)
        with pytest.raises(gpuq.ArgumentError, match="not one float32"):
            gpuq.fill(x, np.complex64(1 + 2j))
    assert gpuq.download(x).result().tolist() == [1.5, 1.5]


@pytest.mark.parametrize("source", ["void main() {}", "blur.comp", "#version 130\nvoid main() {}"])
def test_a_missing_version_prints_nothing(capfd, source):
    with pytest.raises(gpuq.ShaderError, match="#version 450"):
        gpuq.Kernel(source)
    assert capfd.readouterr().out == ""

"""Streams, the active device, `synchronize`, and what `stats` counts."""

import asyncio
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest
from support import increment, kernel
from support.common import PATIENCE, assign, each_path, ramp, read, refused, same

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


def test_each_task_has_one_stream_on_each_device(run):
    ids = []

    async def task():
        streams = [gpuq.current_stream(device) for device in gpuq.devices()]
        await anyio.lowlevel.checkpoint()
        assert [gpuq.current_stream(), gpuq.current_stream(1)] == streams
        assert [stream.device for stream in streams] == gpuq.devices()
        with gpuq.use(1):
            assert gpuq.current_stream().id == streams[1].id
        ids.extend(stream.id for stream in streams)

    async def main():
        await task()
        for _ in range(10):  # a finished task's address is soon used again
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(task)
                tasks.start_soon(task)

    run(main)
    assert len({*ids, gpuq.current_stream().id}) == 43


def test_each_thread_has_a_stream():
    ids = []
    for _ in range(5):
        with ThreadPoolExecutor(1) as pool:
            ids += [pool.submit(lambda: gpuq.current_stream().id).result() for _ in range(2)]
    assert ids[::2] == ids[1::2] and len({*ids, gpuq.current_stream().id}) == 6


def test_a_stream_synchronizes_its_own_jobs_alone(run, gate):
    async def other():
        job = increment(gpuq.zeros(4, "u4"))
        await gpuq.current_stream().synchronize()
        assert job.done()

    async def main():
        held = gate.hold()
        mine = gpuq.current_stream().synchronize()
        with anyio.fail_after(PATIENCE):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(other)
            await gpuq.current_stream(1).synchronize()
        assert not mine.done()
        gate.open()
        await mine
        assert held.done()

    run(main)


async def test_synchronize_covers_every_task_on_the_devices_named(gate):
    async def start():
        return [gate.hold(device=1)]

    (held,) = await asyncio.create_task(start())
    marks = [gpuq.synchronize(), gpuq.synchronize(1), gpuq.synchronize(gpuq.devices()[1])]
    await asyncio.wait_for(gpuq.synchronize(0), PATIENCE)
    assert not any(mark.done() for mark in marks)
    gate.open()
    await marks[0]
    assert held.done() and await asyncio.gather(*marks) == [None] * 3


async def test_synchronize_does_not_wait_for_later_jobs(gate):
    earlier = increment(gpuq.zeros(4, "u4"))
    mark = gpuq.synchronize()
    later = gate.hold()
    await asyncio.wait_for(mark, PATIENCE)
    assert earlier.done() and not later.done()


def test_interleaved_tasks_keep_their_own_active_device(run):
    seen = {0: [], 1: []}

    async def task(index):
        with gpuq.use(index) as device:
            assert device == gpuq.devices()[index]
            for _ in range(3):
                job = increment(np.zeros(4, "u4"))
                await job
                seen[index] += [gpuq.current_device(), job.device, gpuq.empty(1).device]

    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(task, 0)
            tasks.start_soon(task, 1)

    run(main)
    assert seen == {device.index: [device] * 9 for device in gpuq.devices()}


def test_a_task_inherits_the_active_device_for_good(run):
    seen = []

    async def child():
        await anyio.lowlevel.checkpoint()
        seen.append(gpuq.current_device().index)

    async def main():
        async with anyio.create_task_group() as tasks:
            with gpuq.use(1):
                tasks.start_soon(child)
            seen.append(gpuq.current_device().index)

    run(main)
    assert seen == [0, 1]


def test_use_nests_and_unwinds():
    with gpuq.use(gpuq.devices()[1]):
        with pytest.raises(KeyError), gpuq.use(0):
            raise KeyError
        assert gpuq.current_device().index == 1
    assert gpuq.current_device().index == 0


def test_where_a_job_runs():
    zero, one = gpuq.zeros(4, "u4", device=0), gpuq.zeros(4, "u4", device=1)
    assert assign(ramp(4), ramp(4)).device.index == 0
    assert assign(one, ramp(4)).device.index == 1
    assert assign(zero, one).device.index == 1
    assert assign(one, zero).device.index == 0
    with gpuq.use(0):
        assert assign(zero, one).device.index == 0
        assert assign(one, zero, device=1).device.index == 1
    assert (zero.device.index, one.device.index) == (0, 1)
    same(zero, np.full(4, 4, "u4"))


@pytest.mark.parametrize("device", [2, -1, "0", 0.0, True])
def test_a_device_that_is_not_there(device):
    calls = [gpuq.stats, gpuq.synchronize, gpuq.current_stream, lambda d: gpuq.use(d).__enter__()]
    calls += [lambda d: gpuq.zeros(1, device=d), lambda d: gpuq.upload(ramp(1), device=d)]
    calls += [lambda d: increment(ramp(1), device=d), kernel("x[i] += 1u;").prepare]
    for call in calls:
        with refused(repr(device), "gpuq.devices()", gpuq.devices()[0].name):
            call(device)


async def test_the_jobs_of_many_tasks_share_batches_and_barriers():
    buffers = [gpuq.zeros(64, "u4") for _ in range(32)]

    async def task(x):
        increment(x), increment(x)
        await increment(x)

    # A busy machine may split a batch, so the best of several rounds counts.
    counts = []
    for _ in range(10):
        await gpuq.synchronize()
        before = gpuq.stats()
        await asyncio.gather(*map(task, buffers))
        after = gpuq.stats()
        assert after.jobs - before.jobs == 96
        counts.append((after.batches - before.batches, after.barriers - before.barriers))
    batches, barriers = min(counts, key=sum)
    assert batches <= 16 and batches + barriers <= 32, counts
    assert all(set(read(x)) == {30} for x in buffers)


@each_path
def test_stats_count_calls_and_bytes(n):
    before = [gpuq.stats(0), gpuq.stats(1)]
    x = gpuq.upload(ramp(n), device=1).result()
    read(x)
    assign(ramp(n), x).result()
    increment(ramp(n), device=1).result()
    idle, after = gpuq.stats(0), gpuq.stats(1)
    assert (after.jobs - before[1].jobs, after.pending) == (4, 0)
    assert after.bytes_uploaded - before[1].bytes_uploaded == 3 * 4 * n
    assert after.bytes_downloaded - before[1].bytes_downloaded == 2 * 4 * n
    assert after.bytes_moved == before[1].bytes_moved
    assert x.nbytes <= after.memory_used <= after.memory_reserved <= after.memory_budget
    assert (idle.jobs, idle.bytes_uploaded) == (before[0].jobs, before[0].bytes_uploaded)


def test_stats_sum_the_devices_and_are_frozen(gate):
    gate.hold(device=0), gate.hold(device=1), gate.hold(device=1)
    first, second, total = gpuq.stats(0), gpuq.stats(1), gpuq.stats()
    assert (first.pending, second.pending, total.pending) == (1, 2, 3)
    for field in ("jobs", "batches", "barriers", "bytes_uploaded", "bytes_downloaded"):
        assert getattr(total, field) == getattr(first, field) + getattr(second, field)
    with pytest.raises(dataclasses.FrozenInstanceError):
        total.jobs = 0

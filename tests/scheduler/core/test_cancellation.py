"""`job.cancel()`, timeouts, task groups and scopes."""

import asyncio
import gc

import numpy as np
import pytest
import trio
from support import increment, kernel, open_scheduler
from support.rig import PATIENCE, counter, in_thread, turns, until, value

import gpuq


class Abandon(Exception):
    pass


def outcome(job):
    try:
        job.result(PATIENCE)
    except gpuq.GpuqError as error:
        return type(error)
    return None


def test_cancel_drops_an_unsent_job_at_once(rig):
    array = np.zeros(4, "u4")
    rig.plug()
    job = rig.work(array, "victim")
    assert job.cancel() is True
    assert job.done()
    assert job.cancel() is False
    with pytest.raises(gpuq.JobCancelledError, match="victim"):
        job.result(0)
    again = rig.work(array, "again")  # the array is free again
    rig.open()
    again.result(PATIENCE)
    assert rig.order == ["again"]
    assert array.tolist() == [1] * 4


def test_cancel_refuses_a_job_that_is_sent_or_done(rig):
    x = counter()
    rig.hold()
    job = rig.work(x)
    until(lambda: rig.order)
    assert job.cancel() is False
    upload = gpuq.upload(np.ones(4, "u4"))
    assert upload.done() and upload.cancel() is False
    rig.open()
    job.result(PATIENCE)
    assert job.cancel() is False
    assert (value(x), value(upload.result())) == (1, 1)


def test_a_cancelled_write_spoils_its_bytes_until_they_are_overwritten(rig):
    x, other = counter(256), counter()
    rig.plug()
    victim = rig.work(x[:64])
    reader, neighbour = rig.work(x[:128]), rig.work(x[128:])
    named = rig.work(other, after=[victim])
    assert victim.cancel()
    rig.open()
    for job in (reader, named, gpuq.download(x[:64])):
        with pytest.raises(gpuq.DependencyError) as caught:
            job.result(PATIENCE)
        assert isinstance(caught.value.__cause__, gpuq.JobCancelledError)
    neighbour.result(PATIENCE)
    gpuq.fill(x[:128], 1)
    assert value(x) == 1


def test_a_cancelled_job_still_orders_its_neighbours(rig):
    x = counter()
    rig.plug()
    with gpuq.use(1):
        seen = gpuq.zeros(4, "u4")
    for _ in range(20):
        rig.work(x, seconds=1e-3)
    gpuq.copy(x, out=seen)
    assert rig.work(x).cancel()
    thread = in_thread(lambda: gpuq.fill(x, 99))
    thread.join(PATIENCE)
    rig.open()
    assert (value(seen), value(x)) == (20, 99)


def test_cancelling_a_large_transfer_gives_its_array_back(rig):
    x, array = counter(1 << 18), np.full(1 << 18, 7, "u4")
    rig.plug()
    rig.work(x)
    download = gpuq.download(x, out=array)
    assert download.cancel()
    upload = gpuq.upload(array, out=x)
    assert upload.cancel()
    assert array.flags.writeable
    rig.open()
    assert outcome(gpuq.download(x)) is gpuq.DependencyError
    assert set(array.tolist()) == {7}


async def test_cancel_wakes_every_waiter(rig):
    rig.plug()
    job = rig.work(np.zeros(4, "u4"))
    waiters = [asyncio.ensure_future(job), asyncio.ensure_future(asyncio.to_thread(job.result, 30))]
    await turns()
    job.cancel()
    errors = await asyncio.wait_for(asyncio.gather(*waiters, return_exceptions=True), PATIENCE)
    assert [type(error) for error in errors] == [gpuq.JobCancelledError] * 2


async def test_a_timeout_ends_the_waiting_and_not_the_work(rig):
    x = counter()
    rig.plug()
    job = rig.work(x)
    patient = asyncio.create_task(job)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(job, 0.005)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.005):
            await job
    for seconds in (0, -1, 0.005):
        with pytest.raises(TimeoutError):
            job.result(seconds)
    rig.open()
    await patient
    await job
    assert value(x) == 1


def test_a_trio_timeout_sheds_a_scope(rig):
    shared, jobs = counter(), []
    rig.plug()

    async def main():
        with trio.move_on_after(0.005) as limit:
            async with gpuq.scope():
                jobs.extend([rig.work(shared), rig.work(np.zeros(4, "u4"))])
        return limit.cancelled_caught

    assert trio.run(main)
    rig.open()
    assert [outcome(job) for job in jobs] == [None, gpuq.JobCancelledError]


async def test_memory_lives_until_the_gpu_is_done_with_it(rig):
    gc.collect()
    base = gpuq.stats(0).memory_used
    box = [counter(1 << 14)]
    rig.hold()

    async def request():
        async with gpuq.scope():
            await rig.work(box.pop())

    task = asyncio.create_task(request())
    await turns()
    until(lambda: rig.order)
    task.cancel()
    await asyncio.wait([task])
    del task
    gc.collect()
    assert gpuq.stats(0).memory_used >= base + (4 << 14)
    rig.open()
    await gpuq.synchronize()
    assert gpuq.stats(0).memory_used == base


async def test_a_scope_names_and_awaits_the_jobs_of_its_child_tasks(rig):
    x, jobs = counter(), []
    rig.hold()

    async def child():
        jobs.append(rig.work(x, "child"))

    async def request():
        async with gpuq.scope("request"):
            jobs.append(rig.work(x, "own"))
            await asyncio.create_task(child())

    task = asyncio.create_task(request())
    await turns()
    outside = rig.work(x, "outside")
    assert not task.done()
    rig.open()
    await task
    assert all(job.done() for job in jobs)
    assert [job.name for job in (*jobs, outside)] == ["request/own", "request/child", "outside"]


def test_a_scope_waits_for_its_own_jobs_alone(rig):
    rig.plug()
    stuck = rig.work(np.zeros(4, "u4"))
    with gpuq.scope(), gpuq.use(1):
        job = increment(gpuq.zeros(4, "u4"))
    assert job.done() and not stuck.done()


async def test_a_task_that_outlives_its_scope_is_free_of_it(rig):
    go = asyncio.Event()

    async def straggler():
        await go.wait()
        job = rig.work(np.zeros(4, "u4"), "late")
        await job
        return job.name

    async with gpuq.scope("request"):
        task = asyncio.create_task(straggler())
    go.set()
    assert await task == "late"


@pytest.mark.parametrize("how", ["error", "cancel in the body", "cancel at the exit", "timeout"])
async def test_an_abandoned_scope_drops_only_what_nobody_else_can_see(rig, how):
    shared, total, jobs, made = counter(), counter(), {}, {}
    array = np.zeros(4, "u4")
    add = kernel("y[i] += x[i];", buffers="uint x, uint y")
    rig.plug()
    go = asyncio.Event()

    async def request():
        async with asyncio.timeout(None) as made["limit"], gpuq.scope():
            private, feeder, made["leaked"] = (gpuq.zeros(4, "u4") for _ in range(3))
            jobs["array"] = rig.work(array, "dropped")
            jobs["private"] = rig.work(private, "dropped")
            jobs["reader"] = gpuq.download(shared)
            jobs["shared"] = rig.work(total)
            jobs["feeder"] = rig.work(feeder)
            jobs["update"] = gpuq.dispatch(add, feeder, total, 4, threads=4)
            jobs["leaked"] = rig.work(made["leaked"])
            if how != "cancel at the exit":
                await go.wait()
                raise Abandon

    task = asyncio.create_task(request())
    await turns()
    follower = gpuq.download(made["leaked"])
    if how == "error":
        go.set()
    elif how == "timeout":
        made["limit"].reschedule(0)
    else:
        task.cancel()
    with pytest.raises((Abandon, asyncio.CancelledError, TimeoutError)):
        await task  # the device is still held, so the exit has waited for nothing
    rig.open()
    dropped = {name for name, job in jobs.items() if outcome(job) is not None}
    assert dropped == {"array", "private", "reader"}
    assert "dropped" not in rig.order
    assert (value(total), value(shared), array.sum()) == (2, 0, 0)
    assert (await follower).tolist() == [1] * 4


def test_a_shared_buffer_keeps_the_inputs_that_come_from_large_arrays(rig):
    size = 1 << 17
    add = kernel("y[i] += x[i];", buffers="uint x, uint y")
    shared, scratch = counter(size), np.zeros(size, "u4")
    rig.plug()
    with pytest.raises(Abandon), gpuq.scope():  # noqa: PT012
        gpuq.dispatch(add, np.ones(size, "u4"), shared, size, threads=size)
        waste = gpuq.dispatch(add, shared, scratch, size, threads=size)
        raise Abandon
    rig.open()
    assert outcome(waste) is gpuq.JobCancelledError
    assert (value(shared), scratch.sum()) == (1, 0)


def test_an_inner_scope_keeps_the_updates_to_the_outer_ones_buffers(rig):
    rig.plug()
    with gpuq.scope("outer"):
        x = gpuq.zeros(4, "u4")
        with pytest.raises(Abandon), gpuq.scope("inner"):  # noqa: PT012
            kept, dropped = rig.work(x), rig.work(gpuq.zeros(4, "u4"))
            raise Abandon
        rig.open()
    assert (outcome(kept), outcome(dropped)) == (None, gpuq.JobCancelledError)
    assert kept.name == "outer/inner/work"


async def test_a_failing_task_group_sheds_its_other_requests(rig, caplog):
    shared, jobs = counter(), []
    rig.plug()

    async def request():
        async with gpuq.scope():
            rig.work(shared)
            jobs.append(rig.work(gpuq.zeros(4, "u4")))

    async def failure():
        await turns()
        raise Abandon

    with pytest.raises(ExceptionGroup) as caught:  # noqa: PT012
        async with asyncio.TaskGroup() as group:
            for coroutine in (*[request() for _ in range(20)], failure()):
                group.create_task(coroutine)
    assert [type(error) for error in caught.value.exceptions] == [Abandon]
    rig.open()
    await gpuq.synchronize()
    assert [outcome(job) for job in jobs] == [gpuq.JobCancelledError] * 20
    assert value(shared) == 20
    assert not caplog.records


async def test_a_scope_raises_its_unseen_error_once(rig):
    x = counter()
    rig.plug()
    rig.work(x).cancel()
    rig.open()
    with pytest.raises(gpuq.DependencyError):
        async with gpuq.scope():
            rig.work(x)
    await gpuq.synchronize()
    async with gpuq.scope():
        with pytest.raises(gpuq.DependencyError):
            await rig.work(x)


async def test_one_requests_unseen_error_is_not_raised_in_another(rig):
    spoiled, sound = counter(), counter()
    rig.plug()
    rig.work(spoiled).cancel()
    rig.open()

    async def request(x):
        async with gpuq.scope():
            rig.work(x)

    bad, good = await asyncio.gather(request(spoiled), request(sound), return_exceptions=True)
    assert isinstance(bad, gpuq.DependencyError) and good is None


def test_a_scope_covers_every_scheduler_used_in_it(gpu):
    with open_scheduler():
        inner = gpuq.zeros(4, "u4")
        outer = gpuq.zeros(4, "u4", device=gpu._engine.devices[0].handle)
        with gpuq.scope():
            jobs = [increment(x) for x in (inner, outer) for _ in range(50)]
        assert all(job.done() for job in jobs)


@pytest.mark.parametrize("keywords", [{"priority": "urgent"}, {"priority": 2}, {"name": 3}])
def test_a_scope_refuses_bad_arguments(keywords):
    with pytest.raises(gpuq.ArgumentError, match=next(iter(keywords))):
        gpuq.scope(**keywords)

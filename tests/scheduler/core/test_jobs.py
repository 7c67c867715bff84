"""Awaiting and blocking on jobs, under every loop and with none."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest
from support import increment
from support.common import LARGE, PATIENCE, assign, ramp, read, refused, same, saxpy

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


class SlowQueue:
    """A hardware queue on which no further batch is seen to end until `finish` is set."""

    def __init__(self, queue, running, finish):
        self.queue, self.running, self.finish = queue, running, finish
        self.frozen = queue.completed()

    def __getattr__(self, name):
        return getattr(self.queue, name)

    def completed(self):
        return self.queue.completed() if self.finish.is_set() else self.frozen

    def wait(self, tick, timeout):
        self.running.append(threading.current_thread())
        return self.finish.wait(timeout) and self.queue.wait(tick, timeout)


@pytest.fixture
def long_kernel(gpu):
    """Gives the threads that have waited for the GPU, and the event that ends its kernels."""
    increment(gpuq.zeros(1, "u4")).result()
    running, finish = [], threading.Event()
    batchers = list(gpu._engine.batchers)
    for batcher in batchers:
        batcher.queue = SlowQueue(batcher.queue, running, finish)
    yield running, finish
    finish.set()
    for batcher in batchers:
        batcher.queue = batcher.queue.queue


async def turn_until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.001)
    for _ in range(100):
        await anyio.lowlevel.checkpoint()


async def collect(job, results):
    results.append(await job)


def test_the_first_example(run):
    async def main():
        x, y = np.arange(1000, dtype="f4"), np.ones(1000, "f4")
        assert await gpuq.dispatch(saxpy(), x, y, a=2.0, n=1000, threads=1000) is None
        same(y, 2 * x + 1)
        dx, dy = await gpuq.upload(x), gpuq.zeros(1000, "f4")
        for _ in range(100):
            gpuq.dispatch(saxpy(), dx, dy, 2.0, 1000, threads=1000)
        same(await gpuq.download(dy), 200 * x)

    run(main)


def test_three_increments_need_no_await(run):
    async def main():
        x = gpuq.zeros(1000, "u4")
        increment(x), increment(x), increment(x)
        return await gpuq.download(x)

    same(run(main), np.full(1000, 3, "u4"))


def test_large_transfers_wake_every_loop(run):
    async def main():
        return await gpuq.download(await gpuq.upload(ramp(LARGE)))

    same(run(main), ramp(LARGE))


def test_every_task_that_awaits_a_job_gets_its_result(run, gate):
    async def main():
        x, results = gpuq.asarray(ramp(10)), []
        gate.hold(x)
        job = gpuq.download(x)
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(collect, job, results)
            await anyio.wait_all_tasks_blocked()
            assert results == []
            gate.open()
        return [*results, await job, await job, job.result()]

    results = run(main)
    assert len(results) == 23 and all(result is results[0] for result in results)
    same(results[0], ramp(10))


def test_cancelling_an_await_ends_the_waiting_and_not_the_work(run, gate):
    async def main():
        x, results = gpuq.zeros(4, "u4"), []
        gate.hold(x)
        job = increment(x)
        async with anyio.create_task_group() as patient:
            patient.start_soon(collect, job, results)
            for _ in range(20):
                with anyio.move_on_after(0) as scope:
                    await job
                assert scope.cancelled_caught and not job.done()
            gate.open()
        assert results == [None]
        return await gpuq.download(x)

    same(run(main), np.ones(4, "u4"))


def test_the_loop_turns_while_a_pipeline_is_built(run, gate):
    async def main():
        results = []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(collect, gate.hold(), results)
            await turn_until(gate.reached.is_set)
            same(await gpuq.download(await gpuq.upload(ramp(4))), ramp(4))
            assert results == [] and gate.thread is not threading.current_thread()
            gate.open()
        return results

    assert run(main) == [None]


def test_the_loop_turns_while_a_kernel_runs(run, long_kernel):
    waiters, finish = long_kernel

    async def main():
        x, results = np.zeros(4, "u4"), []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(collect, increment(x), results)
            await turn_until(lambda: waiters)
            assert results == [] and threading.current_thread() not in waiters
            finish.set()
        return x

    same(run(main), np.ones(4, "u4"))


def test_jobs_and_buffers_outlive_their_loop(run, gate):
    x = gpuq.zeros(4, "u4")
    gate.hold(x)

    async def give_up():
        job = increment(x)
        with anyio.move_on_after(0):
            await job
        return [job]

    async def finish():
        gate.open()
        for job in jobs:
            await job
        return await gpuq.download(x)

    jobs = run(give_up) + asyncio.run(give_up()) + run(give_up)
    same(run(finish), np.full(4, 3, "u4"))


def test_a_loop_may_end_with_a_job_in_flight(run):
    x = gpuq.zeros(4, "u4")

    async def main():
        increment(x)

    for count in range(1, 51):
        run(main)
        same(x, np.full(4, count, "u4"))


def test_one_job_wakes_loops_and_threads_at_once(run, gate):
    x = gpuq.asarray(ramp(4))
    gate.hold(x)
    job, waiting = gpuq.download(x), threading.Barrier(3)

    async def wait():
        results = []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(collect, job, results)
            await anyio.wait_all_tasks_blocked()
            waiting.wait(PATIENCE)
        return results[0]

    with ThreadPoolExecutor(3) as pool:
        futures = [
            pool.submit(job.result),
            pool.submit(run, wait),
            pool.submit(asyncio.run, wait()),
        ]
        waiting.wait(PATIENCE)
        gate.open()
        assert all(future.result(PATIENCE) is job.result() for future in futures)


async def test_asyncio_takes_a_job_wherever_it_takes_a_coroutine(gate):
    x = gpuq.asarray(ramp(4))
    gate.hold(x)
    job = gpuq.download(x)
    async with asyncio.TaskGroup() as group:
        waits = [asyncio.create_task(job), asyncio.ensure_future(job), asyncio.shield(job)]
        waits += [group.create_task(job), asyncio.wait_for(job, PATIENCE), job, job]
        gathered = asyncio.gather(*waits)
        await asyncio.sleep(0)
        gate.open()
    assert [result is job.result() for result in await gathered] == [True] * 7
    assert await asyncio.create_task(job) is job.result()


def test_asyncio_runs_a_job_as_its_main():
    same(asyncio.run(gpuq.download(gpuq.asarray(ramp(4)))), ramp(4))


async def test_asyncios_timeouts_and_cancellations_spare_the_job(gate):
    x = gpuq.zeros(4, "u4")
    gate.hold(x)
    job = increment(x)
    for timeout in (0, 0.001):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, timeout)
    for started in (False, True):
        task = asyncio.create_task(job)
        if started:
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    gate.open()
    await job
    same(x, np.ones(4, "u4"))


def poll(job):
    """Wait in a way that cannot be what starts the job."""
    deadline = time.monotonic() + PATIENCE
    while not job.done() and time.monotonic() < deadline:
        time.sleep(0.001)
    return job.done()


def test_a_job_starts_with_no_wait_and_no_loop():
    x = np.zeros(4, "u4")
    assert poll(increment(x))
    same(x, np.ones(4, "u4"))


def test_a_job_starts_though_its_loop_never_turns_again(run):
    async def main():
        return poll(increment(gpuq.zeros(4, "u4")))

    assert run(main)


def test_result_blocks_inside_a_loop_too(run):
    async def main():
        return read(gpuq.asarray(ramp(LARGE)))

    same(run(main), ramp(LARGE))


@pytest.mark.parametrize("timeout", [0, 0.002, -1])
def test_a_timeout_leaves_the_job_running(gate, timeout):
    job = gate.hold(name="slow one")
    with pytest.raises(TimeoutError, match="slow one"):
        job.result(timeout)
    assert not job.done()
    gate.open()
    assert job.result() is None and job.done() and job.result(timeout=0) is None


def test_a_timeout_is_a_number(gate):
    job = gate.hold()
    with refused("timeout", "'soon'"):
        job.result("soon")


def test_what_a_job_says_of_itself():
    x, y = gpuq.zeros(4, "u4", device=1), gpuq.zeros(4, "u4", device=1)
    jobs = [increment(x), increment(x, name="mine"), gpuq.upload(ramp(4), out=x)]
    jobs += [gpuq.copy(x, out=y), gpuq.fill(x, 1), gpuq.download(x), gpuq.synchronize(1)]
    names = ["inc", "mine", "upload", "copy", "fill", "download", "synchronize"]
    assert [job.name for job in jobs] == names
    assert [job.id for job in jobs] == sorted({job.id for job in jobs})
    assert all(isinstance(job, gpuq.Job) and job.device == gpuq.devices()[1] for job in jobs)
    assert [jobs[i].result() for i in (0, 3, 4, 6)] == [None] * 4 and jobs[2].result() is x
    assert "mine" in repr(jobs[1])


@pytest.mark.parametrize("device", [0, 1])
def test_after_orders_jobs_that_share_nothing(gate, device):
    held = gate.hold()
    x, y = gpuq.zeros(4, "u4", device=device), gpuq.zeros(4, "u4", device=device)
    follower = increment(x, after=(job for job in [gpuq.fill(y, 1), held]))
    increment(y).result(PATIENCE)
    assert not follower.done()
    gate.open()
    follower.result(PATIENCE)
    assert held.done()
    increment(x, after=[held, follower]).result(PATIENCE)
    same(x, np.full(4, 2, "u4"))


def test_a_write_waits_for_an_earlier_read_and_a_read_does_not(gate):
    x, early, late = gpuq.asarray(ramp(4)), gpuq.empty(4, "u4"), gpuq.empty(4, "u4")
    assign(x, early, after=[gate.hold()])
    assign(x, late).result(PATIENCE)
    overwrite = gpuq.fill(x, 9)
    same(late, ramp(4) + 1)
    assert not overwrite.done()
    gate.open()
    same(early, ramp(4) + 1)
    same(x, np.full(4, 9, "u4"))


def test_threads_share_a_buffer():
    x = gpuq.zeros(64, "u4")

    def work(_):
        for step in range(100):
            job = increment(x)
            if step % 25 == 0:
                job.result(PATIENCE)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    same(x, np.full(64, 400, "u4"))

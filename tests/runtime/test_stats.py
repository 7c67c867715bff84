"""What `stats` says of time, and of work that went wrong."""

import asyncio

import pytest
from support import increment
from support.common import PATIENCE
from support.rig import counter, turns

import gpuq


def test_seconds_spent_and_seconds_queued(rigged):
    with rigged(2, slow_job_seconds=1e6) as rig:
        x = counter()
        rig.work(x, seconds=10).result(PATIENCE)
        before = gpuq.stats().gpu_seconds
        rig.hold()
        jobs = [rig.work(x, seconds=10) for _ in range(3)]
        assert gpuq.stats(0).backlog_seconds == pytest.approx(30)
        rig.open()
        jobs[-1].result(PATIENCE)
        assert gpuq.stats().gpu_seconds - before == pytest.approx(30)
        assert gpuq.stats().backlog_seconds == gpuq.stats(1).gpu_seconds == 0


def test_a_call_fails_or_is_cancelled_once_however_many_jobs_it_takes(rigged, gate):
    with rigged(2):
        x = counter()
        with gpuq.record() as graph:
            increment(x), increment(x, device=1)
        gate.hold(x), graph.replay()
        assert graph.replay().cancel() and increment(x, device=1).cancel()
        gate.fail()
        with pytest.raises(gpuq.ShaderError):
            gpuq.synchronize().result(PATIENCE)
        assert [(each.failed, each.cancelled) for each in map(gpuq.stats, (0, 1))] == [
            (2, 1),
            (0, 1),
        ]


def test_scopes_that_are_refused(rigged):
    def timed(seconds):
        return gpuq.scope("request", timeout=seconds)

    with rigged(2, max_backlog=5, slow_job_seconds=1e6) as rig:
        x = counter()
        with timed(100):
            rig.work(x, seconds=10)
        rig.hold()
        with gpuq.scope(tenant="a"):
            rig.work(x, seconds=10)
            with pytest.raises(gpuq.OverloadedError, match="max_backlog"), gpuq.scope():
                pass
            rig.open()
        rig.hold()
        rig.work(x, seconds=10)
        with pytest.raises(gpuq.OverloadedError, match="timeout"), gpuq.use(0), timed(1):
            pass
        rig.open()
        assert (gpuq.stats(0).refused, gpuq.stats(1).refused) == (2, 0)


def test_a_deadline_is_missed_once_however_many_waits_it_ends(rigged):
    with rigged() as rig:
        x = counter()
        with gpuq.scope(timeout=PATIENCE):
            increment(x)
        rig.hold()
        with pytest.raises(gpuq.DeadlineError), gpuq.scope(timeout=0):  # noqa: PT012
            with pytest.raises(gpuq.DeadlineError), gpuq.scope(tenant="inner"):
                increment(x).result()
            increment(x).result()
        assert gpuq.stats().deadlines_missed == 1


async def test_batched_calls_that_are_refused_or_late(rigged):
    @gpuq.batched(max_size=1, concurrency=1, max_queue=1)
    async def held(items):
        await release.wait()
        return items

    release = asyncio.Event()
    with rigged():
        running = asyncio.create_task(held(0))
        await turns()
        with pytest.raises(gpuq.DeadlineError):
            async with gpuq.scope(timeout=0):
                await held(1)
        waiting = asyncio.create_task(held(2))
        await turns()
        with pytest.raises(gpuq.OverloadedError):
            await held(3)
        release.set()
        assert await asyncio.gather(running, waiting) == [0, 2]
        assert (gpuq.stats().refused, gpuq.stats().deadlines_missed) == (1, 1)

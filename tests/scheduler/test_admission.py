"""Which scopes are refused. Jobs are said to take seconds, so that the test's own time is noise."""

import asyncio
import contextlib
import pickle

import numpy as np
import pytest
from support.rig import PATIENCE, Rig, turns

import gpuq


class Clients:
    """Requests that stay in their scopes, with nothing queued unless that is asked for."""

    def __init__(self):
        self.tasks, self.leave = [], asyncio.Event()

    async def enter(self, count, name="request", work=lambda: None, **scope):
        """The number that were admitted."""

        async def client():
            async with gpuq.scope(name, **scope):
                work()
                await self.leave.wait()

        tasks = [asyncio.create_task(client()) for _ in range(count)]
        await turns()
        self.errors = [task.exception() for task in tasks if task.done()]
        assert all(isinstance(error, gpuq.OverloadedError) for error in self.errors)
        self.tasks += [task for task in tasks if not task.done()]
        return count - len(self.errors)

    async def cancel(self):
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        self.tasks.clear()


@pytest.fixture
async def clients():
    made = Clients()
    yield made
    await made.cancel()


@pytest.fixture
def rig(rigged):
    with rigged(slow_job_seconds=1e6) as rig:
        yield rig


def work(rig, seconds):
    return rig.work(np.zeros(4, "u4"), seconds=seconds)


async def teach(rig, seconds, name="request", times=1):
    for _ in range(times):
        async with gpuq.scope(name, timeout=1e6):
            await work(rig, seconds)


async def test_it_admits_what_fits_in_the_timeout_whether_queued_yet_or_not(rig, clients):
    await teach(rig, 10)
    jobs = gpuq.stats().jobs
    assert await clients.enter(20, timeout=100) == 7
    error = clients.errors[0]
    assert "'request' is unlikely to end within its timeout of 100 s" in str(error)
    assert error.retry_after == pytest.approx(5, abs=0.5)
    assert pickle.loads(pickle.dumps(error)).retry_after == error.retry_after
    assert gpuq.stats().jobs == jobs
    assert await clients.enter(20, timeout=200) == 7
    await clients.cancel()
    assert await clients.enter(20, timeout=100) == 7


async def test_each_name_has_a_cost_which_follows_the_latest_scopes(rig, clients):
    await teach(rig, 10)
    await teach(rig, 1, "cheap")
    assert await clients.enter(100, "cheap", timeout=21) == 15
    await clients.cancel()
    await teach(rig, 1, times=200)
    assert await clients.enter(100, timeout=21) == 15


async def test_a_slow_first_scope_does_not_count(rig, clients):
    await teach(rig, 500)
    await teach(rig, 10)
    assert await clients.enter(20, timeout=100) == 7


async def test_a_cost_that_varies_leaves_more_room(rig, clients):
    for seconds in [1, 19] * 20:
        await teach(rig, seconds)
    assert 2 <= await clients.enter(20, timeout=100) <= 4


async def test_a_scope_that_is_cut_short_does_not_lower_the_cost(rig, clients):
    await teach(rig, 10)
    for _ in range(20):
        await clients.enter(1, timeout=100)
        await clients.cancel()
    assert await clients.enter(20, timeout=100) == 7


async def test_a_new_name_is_admitted_a_few_at_a_time(rig, clients):
    assert await clients.enter(50, timeout=100) == 8
    assert "is new" in str(clients.errors[0])
    assert await clients.enter(50, timeout=100, tenant="other") == 1
    await clients.cancel()
    await teach(rig, 0.1)
    assert await clients.enter(50, timeout=100) == 50


async def test_work_that_is_left_past_its_deadline_only_halves_the_room(rig, clients):
    await teach(rig, 10)
    shared = gpuq.zeros(4, "u4")
    rig.hold()
    with contextlib.suppress(gpuq.DeadlineError):
        async with gpuq.scope("late", timeout=0.05):
            for _ in range(50):
                rig.work(shared, seconds=10)
    assert await clients.enter(20, timeout=100) == 3
    rig.open()


async def test_an_idle_device_admits_anything(rig, clients):
    await teach(rig, 1000)
    assert await clients.enter(2, timeout=100) == 1


async def test_an_urgent_scope_goes_ahead_unless_it_would_make_another_late(rig, clients):
    await teach(rig, 10)
    assert await clients.enter(20, timeout=1000) == 20
    assert await clients.enter(5, timeout=30) == 2
    await clients.cancel()
    assert await clients.enter(20, timeout=101) == 7
    assert await clients.enter(5, timeout=30) == 2  # they end by 90, with a margin for these
    assert await clients.enter(5, timeout=60) == 0


async def test_one_tenants_backlog_leaves_room_for_another(rig, clients):
    await teach(rig, 10)
    assert await clients.enter(20, tenant="a", timeout=100) == 7
    assert await clients.enter(20, tenant="b", timeout=100) == 3  # at half the device's speed


async def test_only_the_outermost_timed_scope_is_judged(rig, clients):
    await teach(rig, 10)
    await clients.enter(7, timeout=100)
    async with gpuq.scope(timeout=1e6), gpuq.scope("request", timeout=1):
        pass
    with pytest.raises(gpuq.OverloadedError):
        async with gpuq.scope("untimed"), gpuq.scope("request", timeout=1):
            pass


async def test_it_is_judged_on_the_active_device_or_else_the_least_busy(rigged, clients):
    with rigged(2, slow_job_seconds=1e6) as first:
        for rig in first, Rig(1):
            await teach(rig, 10)
        with gpuq.use(0):
            assert await clients.enter(20, timeout=100) == 7
        assert await clients.enter(20, timeout=100) == 7
        with gpuq.use(1):
            assert await clients.enter(1, timeout=100) == 0


async def test_an_idle_device_that_the_name_never_uses_is_no_help(rigged, clients):
    with rigged(2, slow_job_seconds=1e6) as rig:
        await teach(rig, 10)
        assert await clients.enter(20, timeout=100) == 7


async def test_a_tenant_past_max_backlog_is_refused_alone(rigged, clients):
    with rigged(max_backlog=35, slow_job_seconds=1e6) as rig:
        await work(rig, 10)
        rig.hold()
        assert await clients.enter(9, work=lambda: work(rig, 10), tenant="a") == 4
        assert "'a' has 40 s" in str(clients.errors[0])
        assert clients.errors[0].retry_after == pytest.approx(5)
        assert await clients.enter(1, tenant="b") == await clients.enter(1) == 1
        rig.open()
        await asyncio.wait_for(gpuq.synchronize(), PATIENCE)
        assert await clients.enter(1, tenant="a") == 1


async def test_a_refused_scope_leaves_the_context_as_it_was(rig, clients):
    await teach(rig, 10)
    await clients.enter(7, timeout=100)
    block = gpuq.scope("request", timeout=100)
    with contextlib.suppress(gpuq.OverloadedError), block:
        pytest.fail("it was admitted")
    assert work(rig, 1e-5).name == "work"
    await clients.cancel()
    with block:
        assert work(rig, 1e-5).name == "request/work"


@pytest.mark.parametrize("option", ["max_backlog", "slice_seconds"])
@pytest.mark.parametrize("bad", [0, -1, np.nan, "1", True])
def test_bad_options_are_refused(option, bad):
    with pytest.raises(gpuq.ArgumentError, match=option):
        gpuq.Scheduler(**{option: bad})

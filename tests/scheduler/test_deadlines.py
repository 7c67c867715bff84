"""Where a scope's deadline takes effect, and where it does not."""

import asyncio
import itertools
import time

import anyio
import anyio.lowlevel
import numpy as np
import pytest
from support import increment
from support.common import LARGE, ramp, same
from support.rig import PATIENCE, counter, value

import gpuq

SOON = 0.02
_names = map("timed {}".format, itertools.count())


def timed(timeout=SOON, **keywords):
    """Of a new name, so that it is admitted."""
    return gpuq.scope(next(_names), timeout=timeout, **keywords)


def test_the_errors_are_of_the_kinds_that_handlers_expect():
    assert {gpuq.GpuqError, TimeoutError} <= set(gpuq.DeadlineError.__mro__)
    assert issubclass(gpuq.OverloadedError, gpuq.GpuqError)


@pytest.mark.parametrize("waits_for", ["job", "exit", "synchronize"])
def test_a_wait_ends_at_the_deadline_and_the_scope_drops_its_own(run, gate, waits_for):
    shared, jobs = counter(), []

    async def main():
        held = gate.hold(shared)
        began = time.monotonic()
        with pytest.raises(gpuq.DeadlineError, match=r"'timed \d+' ran past its timeout of 0.02 s"):  # noqa: PT012
            async with timed():
                jobs.extend([increment(shared), increment(gpuq.empty(4, "u4"), after=held)])
                if waits_for != "exit":
                    await (jobs[0] if waits_for == "job" else gpuq.synchronize())
        assert time.monotonic() - began >= SOON
        await anyio.lowlevel.checkpoint()  # its task was not cancelled

    run(main)
    gate.open()
    assert value(shared) == 1
    with pytest.raises(gpuq.JobCancelledError):
        jobs[1].result(PATIENCE)


@pytest.mark.parametrize("waits_for", ["job", "exit"])
def test_a_threads_wait_ends_too(gate, waits_for):
    x = counter()
    with pytest.raises(gpuq.DeadlineError), timed():  # noqa: PT012
        job = gate.hold(x)
        if waits_for == "job":
            job.result(PATIENCE)


def test_a_shorter_timeout_of_the_wait_itself_is_no_deadline(gate):
    with timed(3600):
        with pytest.raises(TimeoutError) as caught:
            gate.hold().result(0.001)
        gate.open()
    assert not isinstance(caught.value, gpuq.DeadlineError)


def test_past_the_deadline_calls_still_queue_so_that_no_pair_is_torn(gate):
    a, b, large = counter(), counter(), ramp(8 * LARGE)
    gate.hold(a, b)
    with pytest.raises(gpuq.DeadlineError, match="its jobs to end"), timed():  # noqa: PT012
        increment(a)
        time.sleep(2 * SOON)
        assert gpuq.asarray(large).size and gpuq.empty(4).address
        increment(b)
    gate.open()
    assert value(a) == value(b) == 1


def test_work_that_is_done_raises_nothing_however_late(run):
    x = counter()

    async def main():
        async with timed(0):
            job = increment(x)
            while not job.done():  # noqa: ASYNC110
                await anyio.sleep(0.001)
            await job

    run(main)
    assert value(x) == 1


@pytest.mark.parametrize(("outer", "inner"), [(SOON, 3600), (3600, SOON), (SOON, None)])
async def test_an_inner_scope_has_the_earlier_deadline(gate, outer, inner):
    with pytest.raises(gpuq.DeadlineError, match="0.02 s"):
        async with timed(outer), timed(inner):
            await gate.hold()


async def test_an_outer_scope_goes_on_after_an_inner_ones_deadline(gate):
    x = counter()
    async with timed(3600):
        with pytest.raises(gpuq.DeadlineError):
            async with timed():
                await gate.hold()
        await increment(x)
        gate.open()
    assert value(x) == 1


async def test_it_is_the_waiters_deadline_that_counts_and_not_the_jobs(gate):
    x, queued = counter(), asyncio.Future()

    async def impatient():
        async with timed():
            queued.set_result(gate.hold(x))

    async def patient():
        await (await queued)

    waiting = asyncio.create_task(patient())
    with pytest.raises(gpuq.DeadlineError):
        await impatient()
    assert not waiting.done()
    gate.open()
    await waiting


async def test_a_task_that_outlives_its_scope_loses_the_deadline(gate):
    async def child():
        await gate.hold()

    async with timed():
        task = asyncio.create_task(child())
    await asyncio.sleep(2 * SOON)
    gate.open()
    await task


@pytest.mark.parametrize("how", ["blocks", "awaits"])
async def test_a_full_stream_holds_nobody_past_the_deadline(rigged, how):
    with rigged(max_pending_jobs=8) as rig:
        x, calls = counter(), 0
        rig.hold()
        with pytest.raises(gpuq.DeadlineError, match="room in its stream"):  # noqa: PT012
            async with timed():
                while True:
                    if how == "awaits":
                        await gpuq.current_stream().ready()
                    rig.work(x)
                    calls += 1
        rig.open()
        assert value(x) == calls == 8


async def test_a_map_ends_at_its_callers_deadline(gate):
    async def item(_):
        await gate.hold()

    with pytest.raises(gpuq.DeadlineError):
        async with timed():
            await gpuq.map(item, range(4))


async def test_a_scheduler_closes_whole_past_a_deadline(gpu):
    arrays = np.zeros((50, 4), "u4")
    async with timed(0):
        with gpuq.Scheduler([0]):
            for array in arrays:
                increment(array)
    same(arrays, np.ones((50, 4), "u4"))

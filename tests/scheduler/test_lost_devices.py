"""A device is lost by injection. The real one comes to no harm."""

import asyncio
import contextlib

import numpy as np
import pytest
from support import increment
from support.rig import PATIENCE, Rig, counter, turns, until, value

import gpuq


def by_loss(job):
    with pytest.raises(gpuq.GpuqError) as caught:
        job.result(PATIENCE)
    return any(isinstance(e, gpuq.DeviceLostError) for e in (caught.value, caught.value.__cause__))


async def test_every_job_fails_and_the_error_names_those_that_ran(rigged):
    with rigged() as rig:
        x, big, array = counter(), counter(1 << 18), np.zeros(4, "u4")
        rig.work(x, seconds=0.1).result()
        rig.hold()
        jobs = [rig.work(x, "guilty", seconds=0.1)]
        until(lambda: "guilty" in rig.order)
        jobs += [rig.work(each, "innocent") for each in (x, array, big)]
        jobs += [gpuq.download(x), gpuq.download(big)]
        waiting = asyncio.gather(*jobs, return_exceptions=True)
        await turns()
        rig.lose()
        for error in await asyncio.wait_for(waiting, PATIENCE):
            assert isinstance(error, gpuq.DeviceLostError)
            assert "guilty" in str(error) and "innocent" not in str(error)
        assert not array.any()
        await gpuq.synchronize()


def test_a_cap_of_one_finds_the_guilty_kernel(rigged):
    with rigged(max_batch_jobs=1) as rig:
        x = counter()
        for _ in range(50):
            rig.work(x)
        rig.hold()
        jobs = [rig.work(x, "guilty"), *(rig.work(x, "innocent") for _ in range(20))]
        until(lambda: "guilty" in rig.order)
        rig.lose()
        with pytest.raises(gpuq.DeviceLostError, match="guilty") as caught:
            jobs[0].result(PATIENCE)
        assert "innocent" not in str(caught.value)


def test_no_stale_data_comes_back_and_the_device_reopens(rigged):
    with rigged(2) as rig:
        only, copied, stale, elsewhere = counter(), counter(), counter(), counter(device=1)
        big = counter(1 << 18)
        gpuq.fill(copied, 5)
        for x in (copied, stale):  # leaves a copy on device 1
            increment(elsewhere, device=1, reads=[x]).result(PATIENCE)
        context = rig.device._state.open().logical._context
        rig.hold()
        job = rig.work(stale)
        until(lambda: rig.order)
        rig.lose()
        assert by_loss(job)
        for x in (only, stale, big):
            assert by_loss(gpuq.download(x))
            assert by_loss(increment(x, device=1))
        assert (value(copied), value(elsewhere)) == (5, 2)
        gpuq.fill(only, 1)
        increment(only, device=0)
        assert value(only) == 2
        until(lambda: not context._alive)


def test_a_job_that_ran_as_the_device_died_gives_no_result(rigged):
    with rigged() as rig:
        array = np.zeros(4, "u4")
        rig.hold()
        job = rig.work(array)
        until(lambda: rig.order)
        rig.lose()
        assert by_loss(job)
        assert not array.any()


def test_other_devices_carry_on_but_not_with_lost_inputs(rigged):
    with rigged(2) as rig:
        x, y = counter(), counter(device=1)
        rig.plug()
        doomed = rig.work(x)
        follower = increment(x, device=1)
        increment(y).result(PATIENCE)
        rig.lose()
        increment(y)
        assert by_loss(doomed) and by_loss(follower)
        assert value(y) == 2


def test_a_loss_that_nobody_awaited_is_logged_and_raised_once(rigged, caplog):
    with rigged() as rig:
        x = counter()
        rig.hold()
        jobs = [rig.work(x) for _ in range(50)]
        rig.lose()
        until(jobs[-1].done)
        with pytest.raises(gpuq.DeviceLostError):
            gpuq.synchronize().result(PATIENCE)
        gpuq.synchronize().result(PATIENCE)
        until(lambda: "DeviceLostError" in caplog.text)
        assert caplog.text.count("DeviceLostError") == 1


@pytest.mark.parametrize("count", [1, 2])
async def test_map_runs_the_items_of_a_lost_device_again(rigged, count):
    with rigged(count) as rig:
        tried = []

        async def successor(item):
            tried.append((item, gpuq.current_device().index))
            x = await gpuq.upload(np.full(4, item, "u4"))
            increment(x)
            if len(tried) == 5:
                rig.lose()
            return int((await gpuq.download(x))[0])

        rig.hold()
        mapped = gpuq.map(successor, range(20), concurrency=6)
        assert await asyncio.wait_for(mapped, PATIENCE) == list(range(1, 21))
        assert len(tried) > 20
        assert [device for item, device in tried if item == 0] == [0, count - 1]
        await gpuq.synchronize()  # what was retried is nobody's error any more


async def test_map_gives_up_on_an_item_that_kills_every_device(rigged):
    with rigged(2):
        tries = []

        async def deadly(item):
            tries.append(item)
            rig = Rig(gpuq.current_device().index)
            x = counter()
            rig.lose()
            await rig.work(x)

        with pytest.raises(gpuq.DeviceLostError) as caught:
            await asyncio.wait_for(gpuq.map(deadly, ["poison"]), PATIENCE)
        assert 2 <= len(tries) <= 5
        assert "poison" in "".join(caught.value.__notes__)
        with contextlib.suppress(gpuq.DeviceLostError):
            await gpuq.synchronize()
        assert value(counter()) == 0

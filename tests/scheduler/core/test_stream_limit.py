"""A stream's limit on pending jobs and staged bytes."""

import asyncio
import contextlib

import numpy as np
import pytest
from support import increment
from support.rig import PATIENCE, counter, in_thread, turns, until, value

import gpuq


def warnings(caplog):
    return [record for record in caplog.records if "limit" in record.getMessage()]


def test_a_call_at_the_limit_blocks_its_thread_alone_and_warns_once(rigged, caplog):
    with rigged(max_pending_jobs=8) as rig:
        x, jobs = counter(), []
        rig.hold()
        producer = in_thread(lambda: jobs.extend(rig.work(x) for _ in range(200)))
        until(lambda: warnings(caplog))
        assert gpuq.stats().pending == 8
        rig.work(x)
        assert producer.is_alive()
        rig.open()
        producer.join(PATIENCE)
        assert value(x) == 201
    (warning,) = warnings(caplog)
    assert "ready()" in warning.getMessage()


def test_staged_bytes_are_limited_too(rigged, caplog):
    with rigged(max_staged_bytes=1 << 18) as rig:
        x = counter(1 << 14)
        rig.hold()

        def produce():
            for n in range(100):
                gpuq.upload(np.full(1 << 14, n, "u4"), out=x)

        producer = in_thread(produce)
        until(lambda: warnings(caplog))
        assert gpuq.stats().pending == 4
        rig.open()
        producer.join(PATIENCE)
        assert value(x) == 99


async def test_relief_never_needs_the_loop(rigged):
    """The loop's thread blocks, behind a build, a move and a large upload of another task."""
    with rigged(2, max_pending_jobs=2):
        x = gpuq.empty(1 << 18, "u4")

        async def supply():
            return [gpuq.upload(np.ones(1 << 18, "u4"), out=x)]

        await asyncio.create_task(supply())
        for n in range(30):
            increment(x, device=n // 10 % 2)
            assert gpuq.stats().pending <= 5
        assert value(x) == 31


async def test_ready_waits_for_room_without_blocking(rigged, caplog):
    with rigged(max_pending_jobs=8) as rig:
        x, pending = counter(), []
        rig.hold()

        async def produce():
            for _ in range(100):
                await gpuq.current_stream().ready()
                rig.work(x)
                pending.append(gpuq.stats().pending)

        producer = asyncio.create_task(produce())
        await turns(100)
        assert len(pending) == 8
        assert gpuq.current_stream().ready().done()  # this task has a limit of its own
        rig.open()
        await asyncio.wait_for(producer, PATIENCE)
        assert (max(pending), value(x)) == (8, 100)
    assert not warnings(caplog)


async def test_an_abandoned_wait_for_room_harms_nothing(rigged):
    with rigged(max_pending_jobs=2) as rig:
        x, stream = counter(), gpuq.current_stream()
        rig.hold()
        rig.work(x), rig.work(x)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stream.ready(), 0.005)
        assert stream.ready().cancel()
        rig.open()
        await asyncio.wait_for(stream.ready(), PATIENCE)
        assert value(x) == 2


class Leave(BaseException):
    """Ends a scheduler's block without waiting for its jobs, which would hang if one did."""


def test_a_lost_device_frees_a_blocked_caller(rigged, caplog):
    errors = []

    def produce():
        try:
            jobs = [rig.work(x) for _ in range(2)]
            jobs[-1].result(5)
        except Exception as error:
            errors.append(type(error))

    with contextlib.suppress(Leave), rigged(max_pending_jobs=1) as rig:
        x = counter()
        rig.hold()
        producer = in_thread(produce)
        until(lambda: warnings(caplog))
        rig.lose()
        producer.join(PATIENCE)
        raise Leave
    assert errors in ([gpuq.DeviceLostError], [gpuq.DependencyError])

"""A device has room only for the parts of a buffer that are used there."""

import contextlib
import random

import numpy as np
import pytest
from support import increment, kernel, open_scheduler
from support.common import PATIENCE, assign, ramp, read, same
from support.ledger import Ledger, faults
from support.rig import Rig, value

import gpuq

MIB = 1 << 20
WORDS = MIB // 4


def used(device=None):
    gpuq.synchronize().result(PATIENCE)
    return gpuq.stats(device).memory_used


@pytest.mark.parametrize("mebibytes", [2, 256])
def test_a_job_on_a_view_takes_room_for_the_view(mebibytes):
    with open_scheduler(2):
        x = gpuq.empty(mebibytes * WORDS, "u4")
        for device, view in enumerate([x[:WORDS], x[-WORDS:]]):
            with gpuq.use(device):
                gpuq.fill(view, device)
                increment(view)
            assert MIB <= used(device) <= 1.1 * MIB and value(view) == device + 1
        assert gpuq.stats().bytes_moved == 0


@pytest.mark.parametrize("devices", [1, 3])
def test_a_buffer_may_be_larger_than_any_device(devices):
    with open_scheduler(devices, memory_limit=2 * MIB):
        wanted = ramp(10 * WORDS + 3)
        x, y = gpuq.asarray(wanted), gpuq.zeros(wanted.size, "u4")
        same(y, 0 * wanted)
        for number, start in enumerate(range(0, x.size, 100_003)):
            part = slice(start, start + 100_003)
            assign(x[part], y[part], device=number % devices)
        same(y, wanted + 1)
        gpuq.copy(y[:-1], out=y[1:])
        gpuq.copy(y[1:], out=x[1:])
        same(x[1:], wanted[:-1] + 1)
        same(y.to(devices - 1)[1:], wanted[:-1] + 1)
        gpuq.fill(x[1:].view("u2"), 0x102)
        assert value(x[1:]) == 0x1020102
        assert all(gpuq.stats(each).memory_reserved <= 2 * MIB for each in gpuq.devices())
        with pytest.raises(gpuq.OutOfMemoryError, match="smaller views"):
            increment(x)
        with pytest.raises(gpuq.OutOfMemoryError):
            x.address  # noqa: B018


def test_a_small_array_that_is_too_large_for_the_device_is_still_read_during_the_call():
    with open_scheduler(memory_limit=MIB // 8):
        array = ramp(50_000)
        job = gpuq.upload(array)
        array[:] = 0
        same(job.result(0), ramp(50_000))


def test_a_graphs_temporary_may_be_larger_than_the_device():
    @gpuq.recorded
    def step(x):
        scratch = gpuq.empty(4 * WORDS, "u4")[WORDS : WORDS + x.size]
        assign(x, scratch), assign(scratch, x)

    with open_scheduler(memory_limit=2 * MIB):
        x = gpuq.zeros(1024, "u4")
        step(x), step(x)
        assert value(x) == 4


def test_only_the_least_recently_used_part_spills():
    with open_scheduler(memory_limit=4 * MIB):
        rows = gpuq.empty((8, WORDS), "u4")
        for row in 0, 2, 4, 0, 6:
            gpuq.fill(rows[row], row).result(PATIENCE)
        assert gpuq.stats().bytes_moved == MIB
        increment(rows[0]).result(PATIENCE)
        assert gpuq.stats().bytes_moved == MIB
        assert [value(rows[row]) for row in (0, 2, 4, 6)] == [1, 2, 4, 6]


def test_two_views_of_one_buffer_need_no_room_for_what_lies_between():
    with open_scheduler(memory_limit=4 * MIB):
        rows = gpuq.empty((64, WORDS), "u4")
        gpuq.fill(rows[0], 7)
        assign(rows[0], rows[63])
        assert value(rows[63]) == 8 and gpuq.stats().bytes_moved == 0


def test_views_that_fill_the_device_get_no_margins():
    with open_scheduler(memory_limit=4 * MIB):
        rows = gpuq.empty((4, 2 * WORDS), "u4")
        gpuq.fill(rows[0], 7)
        assign(rows[0], rows[2])
        assert value(rows[2]) == 8


def test_parts_are_joined_on_the_device_and_the_whole_is_then_like_any_buffer():
    with open_scheduler(memory_limit=64 * MIB):
        wanted = ramp(4 * WORDS).reshape(4, -1)
        x = gpuq.empty_like(wanted)
        for row in range(3):
            gpuq.upload(wanted[row], out=x[row])
        increment(x[:2])
        increment(x)
        same(x[:3], wanted[:3] + np.uint32([[2], [2], [1]]))
        assert (used(), gpuq.stats().bytes_moved) == (4 * MIB, 0)
        assert x._span.resource.sole is not None


@pytest.mark.parametrize("limit", [2 * MIB, 64 * MIB])
def test_many_small_views_make_few_parts(limit):
    with open_scheduler(memory_limit=limit):
        rows, most = gpuq.empty((4096, 512), "u4"), 0
        order = random.Random(0).sample(range(4096), 1500)
        for row in order:
            gpuq.fill(rows[row], row).result(PATIENCE)
            most = max(most, len(rows._span.resource.replicas))
        assert most <= 80
        same(read(rows)[order, -1], np.uint32(order))


def test_overlapping_views_in_turn_settle_on_a_device_that_is_full_of_other_data():
    with open_scheduler(memory_limit=8 * MIB):
        cold = [gpuq.zeros(WORDS, "u4") for _ in range(8)]
        x = gpuq.zeros(32 * WORDS, "u4")
        for turn in range(10):
            if turn == 3:
                used()
                before = gpuq.stats().bytes_moved
            increment(x[:WORDS]), increment(x[WORDS // 2 : 3 * WORDS // 2])
        assert value(x[WORDS // 2 : WORDS]) == 20 and gpuq.stats().bytes_moved == before
        assert value(cold[0]) == 0


def test_an_address_makes_a_buffer_whole_and_keeps_its_parts_bytes():
    poke = kernel("x[i] += 1u;")
    with open_scheduler(memory_limit=16 * MIB):
        x = gpuq.empty(4 * WORDS, "u4")
        gpuq.fill(x[WORDS : 2 * WORDS], 5)
        assert x[WORDS:].address == x.address + MIB
        gpuq.dispatch(poke, x[WORDS : 2 * WORDS], WORDS, threads=WORDS)
        assert value(x[WORDS : 2 * WORDS]) == 6 and used() == 4 * MIB


def test_a_lost_device_takes_only_its_own_parts():
    with open_scheduler(2, memory_limit=4 * MIB):
        halves = gpuq.empty((2, 2 * WORDS), "u4")
        for device in range(2):
            with gpuq.use(device):
                gpuq.fill(halves[device], device).result(PATIENCE)
        gpuq.testing.lose_device(0)
        assert value(halves[1]) == 1
        with pytest.raises(gpuq.DependencyError):
            value(halves[0])


def test_a_part_that_cannot_be_absorbed_loses_nothing():
    with open_scheduler(memory_limit=16 * MIB):
        x = gpuq.empty(8 * WORDS, "u4")
        gpuq.fill(x[:WORDS], 3).result(PATIENCE)
        rig = Rig()
        queues = {*x.device._state.opened.logical.transfer, *rig._queues}
        originals = {queue: queue.submit for queue in queues}

        def failing(batch, marks=0):
            for queue, submit in originals.items():
                queue.submit = submit
            raise gpuq.OutOfMemoryError("no room for commands")

        for queue in queues:
            queue.submit = failing
        with contextlib.suppress(gpuq.OutOfMemoryError):  # if it shares the batch that fails
            gpuq.fill(x[WORDS - 64 : 2 * WORDS], 4).result(PATIENCE)
        gpuq.fill(x[WORDS - 64 : 2 * WORDS], 4).result(PATIENCE)
        assert len(x._span.resource.replicas) == 2
        increment(x[: 2 * WORDS])
        assert (value(x[: WORDS - 64]), value(x[WORDS - 64 : 2 * WORDS])) == (4, 5)


@pytest.mark.parametrize("limit", [MIB, 3 * MIB, 32 * MIB])
@pytest.mark.parametrize("devices", [1, 3])
def test_random_views_of_buffers_larger_than_a_device_give_numpys_results(devices, limit):
    rng, size = random.Random(devices + limit), 2 * WORDS
    with open_scheduler(devices, memory_limit=limit) as scheduler:
        ledger = Ledger(scheduler, {"assign": "rw", "inc": "u"})
        arrays = [ramp(size), 7 * ramp(size)]
        buffers = [gpuq.asarray(each) for each in arrays]
        looks = []
        for number in range(150):
            length = rng.choice([1, 64, 5000, 30_000, WORDS // 8])
            starts = [rng.randrange(size - length) // rng.choice([1, 64]) for _ in "xy"]
            views = [slice(at // 64 * 64 + rng.choice([0, 0, 1]), None) for at in starts]
            x, y = (each[view][:length] for each, view in zip(buffers, views, strict=True))
            a, b = (each[view][:length] for each, view in zip(arrays, views, strict=True))
            with gpuq.use(rng.randrange(devices)):
                action = rng.randrange(5)
                if action == 0:
                    assign(x, y), np.add(a, 1, out=b)
                elif action == 1:
                    gpuq.copy(y, out=x), np.copyto(a, b)
                elif action == 2:
                    gpuq.fill(y, number), b.fill(number)
                elif action == 3:
                    increment(x), np.add(a, 1, out=a)
                else:
                    looks.append((gpuq.download(y), b.copy()))
        for job, wanted in looks:
            same(job.result(PATIENCE), wanted)
        for buffer, wanted in zip(buffers, arrays, strict=True):
            same(buffer, wanted)
        assert faults(ledger.take()) == []

"""Whose jobs go first. Everything is queued behind a plug, and the submissions are then read."""

import asyncio
import dataclasses

import numpy as np
import pytest
from support.rig import PATIENCE, counter, turns, until, value

import gpuq

MS = 1e-3


@pytest.fixture
def one_queue(rigged):
    return lambda: rigged(queues=1)


async def start(rig, label, count, *, seconds=MS, priority="normal", x=None, kernel=None):
    """Have a task of its own queue `count` jobs."""
    x = np.zeros(4, "u4") if x is None else x

    async def flood():
        async with gpuq.scope(priority=priority):
            for _ in range(count):
                target = x if isinstance(x, gpuq.Buffer) else x.copy()
                rig.work(target, label, seconds=seconds, kernel=kernel)

    task = asyncio.create_task(flood())
    await turns()
    return task


async def finish(rig, *tasks):
    rig.open()
    await asyncio.wait_for(asyncio.gather(*tasks), PATIENCE)


def contested(order):
    """The submissions up to the point where one side ran out of jobs."""
    return order[: min(len(order) - order[::-1].index(label) for label in set(order))]


@pytest.mark.parametrize("chained", [True, False])
async def test_a_small_job_does_not_wait_for_another_tasks_flood(rig, chained):
    x = counter() if chained else None
    rig.plug()
    await finish(rig, await start(rig, "flood", 200, x=x), await start(rig, "small", 1))
    assert rig.order.index("small") <= 2
    assert len(rig.order) == 201


async def test_only_a_few_milliseconds_of_a_flood_are_in_flight(rig):
    x = counter()
    await (await start(rig, "warm", 20, x=x))
    rig.hold()
    flood = await start(rig, "flood", 200, x=x)
    gpuq.stats()
    assert 1 <= rig.order.count("flood") <= 12
    await finish(rig, flood)
    assert value(x) == 220


@pytest.mark.parametrize("short", [0.05 * MS, 0.4 * MS, 2 * MS])
async def test_floods_of_unequal_kernels_share_gpu_time(rig, short):
    seconds = {"short": short, "long": 5 * MS}
    sides = {label: {"x": counter(), "kernel": rig.prepared()} for label in seconds}
    rig.plug()
    tasks = [
        await start(rig, label, round(0.15 / each), seconds=each, **sides[label])
        for label, each in seconds.items()
    ]
    await finish(rig, *tasks)
    order = contested(rig.order)
    spent = [order.count(label) * each for label, each in seconds.items()]
    assert 0.4 <= spent[0] / sum(spent) <= 0.6


async def test_a_long_jobs_result_does_not_wait_for_the_next_ones(rig):
    short, xs = rig.prepared(), [counter() for _ in range(4)]
    for _ in range(5):
        await rig.work(xs[0], None, seconds=2 * MS)
        await rig.work(xs[0], None, kernel=short)
    rig.plug()
    for x in xs:
        rig.work(x, "long", seconds=2 * MS)
        last = rig.work(x, "short", kernel=short)
    await finish(rig, last)
    assert rig.batches == [["long", "short"]] * 4


async def test_a_flood_whose_cost_varies_earns_no_credit(rig):
    x, small = counter(), rig.prepared()
    await rig.work(x, None, kernel=small)
    rig.plug()
    for number in range(60):
        rig.work(x, "flood", seconds=(20 if number < 30 and number % 3 == 1 else 2) * MS)
    submit, late = rig._queues[0].submit, []

    def stall(batch, marks=0):
        if len(rig.order) == 40:
            rig._visible[rig._queues[0]] = rig._queues[0].completed()
            rig._opened.clear()
            late.append(None)
        return submit(batch, marks)

    rig._queues[0].submit = stall
    rig.open()
    until(lambda: late)
    task = await start(rig, "small", 1, seconds=1e-5, kernel=small)
    sent = len(rig.order)
    await finish(rig, task)
    assert rig.order.index("small") <= sent + 1


async def test_many_tasks_advance_together(rig):
    rig.plug()
    await finish(rig, *[await start(rig, f"task {n}", 20) for n in range(10)])
    half = rig.order[:100]
    assert all(8 <= half.count(f"task {n}") <= 12 for n in range(10))


async def test_an_idle_stream_earns_no_credit(rig):
    wake = asyncio.Event()

    async def sleeper():
        await rig.work(np.zeros(4, "u4"), None, seconds=MS)
        await wake.wait()
        await asyncio.gather(*[rig.work(np.zeros(4, "u4"), "late", seconds=MS) for _ in range(40)])

    late = asyncio.create_task(sleeper())
    x = counter()
    for _ in range(200):
        rig.work(x, None, seconds=MS)
    await gpuq.synchronize()
    rig.plug()
    wake.set()
    await turns()
    for _ in range(40):
        rig.work(x, "steady", seconds=MS)
    await finish(rig, late, gpuq.synchronize())
    assert 16 <= rig.order[:40].count("late") <= 24


async def test_priorities_rank_jobs_that_came_in_the_opposite_order(one_queue):
    with one_queue() as rig:
        rig.plug()
        names = ["low", "normal", "high"]
        await finish(rig, *[await start(rig, name, 1, priority=name) for name in names])
        assert rig.order == names[::-1]


@pytest.mark.parametrize(("weak", "strong"), [("low", "normal"), ("normal", "high")])
async def test_a_higher_priority_gets_most_of_the_time(one_queue, weak, strong):
    with one_queue() as rig:
        rig.plug()
        await finish(rig, *[await start(rig, name, 100, priority=name) for name in (weak, strong)])
        assert 3 <= rig.order[:100].count(weak) <= 20


async def test_low_priority_never_starves(one_queue):
    with one_queue() as rig:
        rig.plug()
        high = await start(rig, "high", 400, priority="high")
        await finish(rig, high, await start(rig, "low", 4, priority="low"))
        assert rig.order[:300].count("low") == 4


async def test_a_steady_supply_of_new_tasks_starves_no_old_one(one_queue):
    with one_queue() as rig:
        rig.plug()
        old = await start(rig, "old", 10, priority="low", x=None)

        async def client():
            for _ in range(60):
                await (await start(rig, "new", 1))

        await finish(rig, old, *[client() for _ in range(16)])
        assert rig.order[:-100].count("old") == 10


@pytest.mark.parametrize("link", ["buffer", "after", "two hops"])
async def test_what_an_urgent_job_needs_inherits_its_priority(rig, link):
    x, y = counter(), counter()
    rig.plug()
    flood = await start(rig, "flood", 200)
    made = []

    async def background():
        async with gpuq.scope(priority="low"):
            made.extend(rig.work(x, "needed", seconds=MS) for _ in range(10))
            if link == "two hops":
                gpuq.copy(x, out=y)
            for _ in range(10):
                rig.work(np.zeros(4, "u4"), "idle", seconds=MS)

    async def request():
        async with gpuq.scope(priority="high"):
            rig.work(x if link == "buffer" else y, "urgent", after=made[-1:] * (link == "after"))

    low = asyncio.create_task(background())
    await turns()
    high = asyncio.create_task(request())
    await turns()
    await finish(rig, flood, low, high)
    before = rig.order[: len(rig.order) - rig.order[::-1].index("needed")]
    assert before.count("flood") <= 5
    assert before.count("idle") <= 1
    assert rig.order.index("urgent") >= len(before)
    assert value(x) == 10 + (link == "buffer")


async def test_an_urgent_job_passes_a_busy_queue_on_the_second(rig):
    queues = rig.device._state.open().logical.compute
    if len(queues) < 2:
        pytest.skip("the device has one compute queue")
    x, y = counter(), counter()
    rig.hold()
    del rig._visible[queues[1]]
    flood = await start(rig, "flood", 50, x=x)
    await asyncio.wait_for(await start(rig, "urgent", 1, priority="high", x=y), PATIENCE)
    assert not flood.done()
    await finish(rig, flood)
    assert (value(x), value(y)) == (50, 1)


async def test_more_queues_than_the_device_has_is_no_error(rigged):
    def narrow(info):
        families = [dataclasses.replace(each, count=1) for each in info.queue_families[:1]]
        return dataclasses.replace(info, queue_families=tuple(families))

    with rigged(queues=8, narrow=narrow) as rig:
        x = counter()
        priorities = ("low", "high", "normal")
        await finish(rig, *[await start(rig, p, 5, priority=p, x=x) for p in priorities])
        assert value(x) == 15


def test_a_reader_of_a_part_does_not_wait_for_many_readers_of_the_whole(one_queue):
    with one_queue() as rig:
        table, outputs = counter(128), [counter(128) for _ in range(101)]
        rig.plug()
        whole = [gpuq.copy(table, out=output) for output in outputs[1:]]
        part = gpuq.copy(table[:64], out=outputs[0][:64])
        writer = gpuq.fill(table[64:], 1)
        assert (part._job.waiting, writer._job.waiting) == (0, len(whole))
        rig.open()
        assert {value(output) for output in outputs} == {0}

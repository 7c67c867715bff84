"""`@batched` with keys, costs, caps, devices, tenants and deadlines."""

import asyncio
import collections
import itertools
import json

import anyio
import numpy as np
import pytest
import structlog
from support import increment, open_scheduler
from support.batching import NEVER, call_all, on_both_loops
from support.rig import PATIENCE, counter, turns, value

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")

_names = map(str, itertools.count())


class Held:
    """A batched function whose calls go on until they are let go."""

    def __init__(self, *limits, **options):
        self.batches, self.free, self.tasks = [], asyncio.Event(), []

        @gpuq.batched(*limits, **options)
        async def echo(items):
            self.batches.append(items)
            await self.free.wait()
            return items

        self.echo = echo

    async def add(self, items, **scope):
        async def call(item):
            async with gpuq.scope(next(_names), **scope):
                return await self.echo(item)

        self.tasks += [asyncio.create_task(call(item)) for item in items]
        await turns()

    async def finish(self):
        self.free.set()
        return await asyncio.wait_for(asyncio.gather(*self.tasks, return_exceptions=True), PATIENCE)


@on_both_loops
async def test_with_a_cap_batches_grow_while_they_wait():
    batches, free = [], anyio.Event()

    @gpuq.batched(max_size=8, max_wait=0, concurrency=2)
    async def echo(items):
        batches.append(items)
        await free.wait()
        return items

    async with anyio.create_task_group() as group:
        for item in range(13):
            group.start_soon(echo, item)
            await anyio.wait_all_tasks_blocked()
        assert batches == [[0], [1]]
        free.set()
    assert sorted(batches[2:]) == [list(range(2, 10)), [10, 11, 12]]


async def test_only_equal_keys_share_a_batch_and_the_oldest_goes_first():
    held = Held(3, 0, key=len, concurrency=1)
    items = ["first", "a", "bb", "cc", "dd", "ee", "f"]
    await held.add(items[:1])
    await held.add(items[1:])
    assert await held.finish() == items
    assert held.batches == [["first"], ["a", "f"], ["bb", "cc", "dd"], ["ee"]]


async def test_costs_fill_a_batch_and_a_dearer_item_goes_alone():
    held = Held(64, NEVER, cost=float, max_cost=10)
    await held.add([4, 5, 3, 25, 6, 4])
    assert await held.finish() == [4, 5, 3, 25, 6, 4]
    assert held.batches == [[4, 5], [3], [25], [6, 4]]


@pytest.mark.parametrize(("weight", "share"), [(1, 4), (3, 6)])
async def test_a_batch_is_filled_fairly_between_tenants(weight, share):
    held = Held(8, 0, concurrency=1)
    await held.add(["first"])
    await held.add(["flood"] * 50, tenant="a")
    await held.add(["late"] * 20, tenant="b", weight=weight)
    await held.finish()
    assert [batch.count("late") for batch in held.batches[1:4]] == [share] * 3


async def test_max_queue_is_for_each_tenant():
    held = Held(8, 0, concurrency=1, max_queue=3)
    await held.add([0])
    await held.add([1, 2, 3, 4], tenant="a")
    await held.add([5], tenant="b")
    *first, error, last = await held.finish()
    assert (first, last) == ([0, 1, 2, 3], 5)
    assert isinstance(error, gpuq.OverloadedError) and error.retry_after > 0
    assert "3 items of the tenant 'a'" in str(error)


async def test_an_item_whose_deadline_has_passed_is_left_out():
    held = Held(8, 0, concurrency=1)
    await held.add([0])
    await held.add([1], timeout=0.01)
    await held.add([2], timeout=3600)
    await asyncio.wait([held.tasks[1]])
    _, error, _ = await held.finish()
    assert isinstance(error, gpuq.DeadlineError) and "its batch of echo" in str(error)
    assert held.batches == [[0], [2]]


@pytest.mark.parametrize("last", [0.1, 3600, None])
async def test_a_batch_expires_once_all_its_callers_have(gate, last):
    jobs, ended = [], asyncio.Event()

    @gpuq.batched(2, NEVER)
    async def slow(items):
        try:
            jobs.append(gate.hold())
            await jobs[0]
            return items
        finally:
            ended.set()

    async def call(seconds):
        async with gpuq.scope(next(_names), timeout=seconds):
            return await slow(seconds)

    first, second = (asyncio.create_task(call(seconds)) for seconds in (0.05, last))
    with pytest.raises(gpuq.DeadlineError):
        await first
    if last == 0.1:
        await asyncio.wait_for(ended.wait(), PATIENCE)
        with pytest.raises(gpuq.DeadlineError):
            await second
        gate.open()
        with pytest.raises(gpuq.JobCancelledError):
            await jobs[0]
    else:
        gate.open()
        assert await second == last


async def test_a_caller_that_expires_leaves_its_input_to_the_batch(gate):
    @gpuq.batched(2, NEVER)
    async def read(buffers):
        await opened.wait()
        return [(await gpuq.download(each)).tolist() for each in buffers]

    async def call(seconds):
        async with gpuq.scope(next(_names), timeout=seconds):
            x = gpuq.zeros(1, "u4")
            increment(x, after=held)
            return await read(x)

    held, opened = gate.hold(), asyncio.Event()
    first, second = (asyncio.create_task(call(seconds)) for seconds in (0.05, None))
    with pytest.raises(gpuq.DeadlineError):
        await first
    opened.set()
    gate.open()
    assert await second == [1]


async def test_a_batchs_time_is_charged_to_its_callers_by_cost(rigged):
    with rigged(slow_job_seconds=1e6) as rig:

        @gpuq.batched(2, NEVER, cost=float)
        async def model(items):
            await rig.work(counter(), seconds=40)
            return items

        async def call(name, cost):
            async with gpuq.scope(name, timeout=1e6):
                await model(cost)

        await asyncio.gather(call("short", 1), call("long", 3))
        await turns()
        costs = rig.device._state.load.costs
        assert [costs[name].mean for name in ("short", "long")] == pytest.approx([10, 30], abs=0.1)


@pytest.mark.parametrize(("devices", "used"), [("all", [0, 1]), ([1], [1])])
async def test_calls_are_spread_over_the_devices_two_for_each(devices, used):
    active, free = [], asyncio.Event()

    @gpuq.batched(1, devices=devices)
    async def where(items):
        active.append(gpuq.current_device().index)
        await free.wait()
        return [value(counter())]

    calls = asyncio.gather(*map(where, range(9)))
    await turns()
    assert sorted(active) == sorted(2 * used)
    free.set()
    assert await calls == [0] * 9 and set(active) == set(used)


async def test_a_busy_device_is_passed_over(rig):
    @gpuq.batched(1, devices="all")
    async def where(items):
        return [gpuq.current_device().index]

    rig.plug()
    assert [await where(None) for _ in range(4)] == [1] * 4


async def test_its_jobs_are_logged_with_its_callers_bound_values(tmp_path):
    @gpuq.batched(3, NEVER)
    async def model(items):
        await increment(np.zeros(4, "u4"))
        return items

    async def call(number):
        with structlog.contextvars.bound_contextvars(request_id=number, route="/embed"):
            await model(number)

    with open_scheduler(log=tmp_path / "log"):
        await asyncio.gather(*map(call, range(3)))
    events = map(json.loads, (tmp_path / "log").read_text().splitlines())
    (event,) = [each for each in events if each.get("name") == "inc"]
    assert (event["request_id"], event["route"]) == ([0, 1, 2], ["/embed"])


class Table:
    """Like a data frame: as long as its rows, but it iterates over its columns' names."""

    ndim, columns = 2, ("cat", "dog")

    def __len__(self):
        return 2

    def __iter__(self):
        return iter(self.columns)


class Liar(list):
    def __iter__(self):
        return itertools.count()


class Broken(list):
    def __iter__(self):
        raise gpuq.ArgumentError("model returned a list that cannot be read")


@on_both_loops
@pytest.mark.parametrize(
    "returned",
    [
        Table(),
        {1: 1, 2: 2},
        collections.UserDict(a=1, b=2),
        {1, 2},
        "ab",
        np.array(1),
        None,
        Liar("ab"),
        Broken("ab"),
    ],
    ids=lambda each: type(each).__name__,
)
async def test_what_is_no_list_of_results_is_an_error_for_every_caller(returned):
    @gpuq.batched(2, NEVER)
    async def model(items):
        return returned

    for error in await call_all(model, [1, 2]):
        assert isinstance(error, gpuq.ArgumentError) and "returned" in str(error)


@pytest.mark.parametrize("error", [asyncio.CancelledError, GeneratorExit, StopIteration])
async def test_no_error_leaves_a_caller_waiting(error):
    @gpuq.batched(2, 0, concurrency=1)
    async def model(items):
        raise error

    calls = asyncio.gather(*map(model, range(5)), return_exceptions=True)
    assert all(isinstance(each, Exception) for each in await asyncio.wait_for(calls, PATIENCE))


async def test_whole_batches_go_on_after_a_call_that_was_cancelled():
    @gpuq.batched(2, NEVER, concurrency=1)
    async def model(items):
        if 0 in items:
            raise asyncio.CancelledError
        return items

    calls = asyncio.gather(*map(model, range(6)), return_exceptions=True)
    assert (await asyncio.wait_for(calls, PATIENCE))[2:] == [2, 3, 4, 5]


@on_both_loops
async def test_an_error_that_is_no_exception_reaches_the_caller():
    class Odd(BaseException):
        pass

    @gpuq.batched(max_wait=0)
    async def model(items):
        raise Odd

    with pytest.raises(Odd):
        await model(1)


async def test_a_task_that_outlives_its_batch_may_call_the_function():
    tasks, over = [], asyncio.Event()

    async def prefetch():
        await over.wait()
        return await model("next")

    @gpuq.batched(max_wait=0, concurrency=1)
    async def model(items):
        if not tasks:
            tasks.append(asyncio.create_task(prefetch()))
        return items

    await model("first")
    over.set()
    assert await tasks[0] == "next"


async def test_a_capped_function_that_calls_itself_is_refused_and_does_not_hang():
    @gpuq.batched(concurrency=1)
    async def nested(items):
        return [await nested(item) for item in items]

    with pytest.raises(gpuq.ArgumentError, match="calls itself"):
        await nested(1)


@pytest.mark.parametrize(
    ("first", "warns"),
    [(np.ones(2), 1), ([1], 1), (2.5, 1), (object(), 0)],
    ids=lambda each: type(each).__name__,
)
async def test_data_in_the_place_of_self_warns_once(caplog, first, warns):
    @gpuq.batched(max_wait=0)
    async def scale(rows, factors):
        return factors

    assert [await scale(first, 3), await scale(first, 4)] == [3, 4]
    assert caplog.text.count("taken for self") == warns


@pytest.mark.parametrize(("size", "warns"), [(64, 1), (1, 0)])
async def test_a_pile_of_small_batches_warns_once(caplog, size, warns):
    held = Held(size, 0)
    for item in range(24):
        await held.add([item])
        await asyncio.sleep(0.002)
    await held.finish()
    assert caplog.text.count("concurrency=2") == warns


@pytest.mark.parametrize(
    "keywords",
    [
        {"key": 1},
        {"cost": "len"},
        {"max_cost": 5},
        {"cost": len, "max_cost": 0},
        {"concurrency": 0},
        {"max_queue": 1.5},
        {"devices": []},
        {"devices": "any"},
        {"devices": 0},
    ],
)
def test_bad_options_are_refused(keywords):
    with pytest.raises(gpuq.ArgumentError, match=list(keywords)[-1]):
        gpuq.batched(**keywords)


@pytest.mark.parametrize("keywords", [{"key": list}, {"cost": str}, {"devices": [9]}])
async def test_what_only_a_call_can_check_fails_that_call(keywords):
    with pytest.raises(gpuq.ArgumentError):
        await Held(**keywords).echo("ab")

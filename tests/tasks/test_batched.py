"""`@batched`, under asyncio and trio."""

import contextvars

import anyio
import numpy as np
import pytest
from support import increment
from support.batching import NEVER, call_all, on_both_loops
from support.rig import PATIENCE

import gpuq
from gpuq.runtime.scope import current_priority


@on_both_loops
async def test_concurrent_calls_become_full_lists(gpu):
    sizes = []

    @gpuq.batched(max_size=8, max_wait=NEVER)
    async def successor(numbers):
        sizes.append(len(numbers))
        array = np.array(numbers, "u4")
        await increment(array)
        return array

    assert await call_all(successor, range(24)) == list(range(1, 25))
    assert sizes == [8, 8, 8]


@pytest.mark.parametrize("max_wait", [0, 0.002])
@on_both_loops
async def test_a_lone_call_does_not_wait_for_company(max_wait):
    @gpuq.batched(max_wait=max_wait)
    async def double(items):
        """Doubles."""
        return [2 * item for item in items]

    assert [await double(1), await double([2])] == [2, [2, 2]]
    assert (double.__name__, double.__doc__) == ("double", "Doubles.")


@on_both_loops
async def test_each_instance_gathers_its_own_calls():
    class Model:
        __slots__ = ("offset",)
        __hash__ = None

        def __init__(self, offset):
            self.offset = offset

        @gpuq.batched(max_size=2, max_wait=NEVER)
        async def add(self, items):
            return [item + self.offset for item in items]

    models = Model(10), Model(20)
    assert await call_all(lambda n: models[n % 2].add(n), range(4)) == [10, 21, 12, 23]


@on_both_loops
async def test_an_exception_in_the_list_reaches_its_caller_alone():
    @gpuq.batched(max_size=3, max_wait=NEVER)
    async def invert(items):
        return [1 / item if item else ZeroDivisionError() for item in items]

    one, zero, two = await call_all(invert, [1, 0, 2])
    assert (one, type(zero), two) == (1, ZeroDivisionError, 0.5)


@pytest.mark.parametrize("returned", [[1], [1, 2, 3], None, "ab", {1: 1, 2: 2}, np.array(1), ...])
@on_both_loops
async def test_a_raise_or_a_wrong_list_fails_all_and_only_that_batch(returned):
    @gpuq.batched(max_size=2, max_wait=NEVER)
    async def flawed(items):
        if 0 not in items:
            return items
        if returned is ...:
            raise KeyError("flawed")
        return returned

    for error in await call_all(flawed, [0, 1]):
        assert isinstance(error, KeyError if returned is ... else gpuq.ArgumentError)
        assert "flawed" in str(error)
    assert await call_all(flawed, [2, 3]) == [2, 3]


@pytest.mark.parametrize("when", ["gathering", "running"])
@on_both_loops
async def test_a_cancelled_first_caller_harms_no_other(when):
    first, results = anyio.CancelScope(), []

    @gpuq.batched(max_size=3, max_wait=NEVER)
    async def double(items):
        first.cancel()
        await anyio.wait_all_tasks_blocked()
        return [2 * item for item in items]

    async def leave():
        with first:
            results.append(await double(100))

    async with anyio.create_task_group() as group:
        group.start_soon(leave)
        await anyio.wait_all_tasks_blocked()
        items = [1, 2]
        if when == "gathering":
            first.cancel()
            await anyio.wait_all_tasks_blocked()
            items.append(3)
        assert await call_all(double, items) == [2 * item for item in items]
    assert not results


@on_both_loops
async def test_nothing_runs_for_callers_that_have_all_left():
    calls = []

    @gpuq.batched(max_size=2, max_wait=NEVER)
    async def record(items):
        calls.append(sorted(items))
        return items

    with anyio.move_on_after(0.001):
        await record(0)
    await call_all(record, [1, 2])
    assert calls == [[1, 2]]


@pytest.mark.parametrize("priorities", [("low", "low"), ("low", "normal"), ("high", "low")])
@on_both_loops
async def test_it_runs_in_a_fresh_context_at_the_highest_priority(gpu, priorities):
    user = contextvars.ContextVar("user", default=None)

    @gpuq.batched(max_size=2, max_wait=NEVER)
    async def look(items):
        job = increment(np.zeros(4, "u4"))
        return [(user.get(), job.name, job.device.index, current_priority())] * len(items)

    async def request(priority):
        user.set("somebody")
        with gpuq.use(1):
            async with gpuq.scope("request", priority=priority):
                return await look(None)

    highest = max(priorities, key=["low", "normal", "high"].index)
    assert await call_all(request, priorities) == [(None, "inc", 0, highest)] * 2


@on_both_loops
async def test_a_batch_may_call_its_own_function():
    @gpuq.batched(max_wait=0)
    async def depth(items):
        return [await depth(item - 1) + 1 if item else 0 for item in items]

    assert await call_all(depth, [3, 0, 2]) == [3, 0, 2]


def test_one_function_serves_one_loop_after_another():
    @gpuq.batched(max_size=2, max_wait=NEVER)
    async def same(items):
        return items

    async def main():
        with anyio.fail_after(PATIENCE):
            assert await call_all(same, [1, 2]) == [1, 2]
        with anyio.move_on_after(0.001):
            await same(3)

    for backend in ("asyncio", "trio", "asyncio"):
        anyio.run(main, backend=backend)


@pytest.mark.parametrize(
    "keywords", [{"max_size": 0}, {"max_size": 1.5}, {"max_wait": -1}, {"max_wait": float("nan")}]
)
def test_bad_limits_are_refused(keywords):
    with pytest.raises(gpuq.ArgumentError, match=next(iter(keywords))):
        gpuq.batched(**keywords)


def test_a_plain_function_is_refused():
    with pytest.raises(gpuq.ArgumentError, match="async def"):
        gpuq.batched()(lambda items: items)

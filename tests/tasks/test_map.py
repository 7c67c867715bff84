"""`map` and `imap`, under asyncio and trio."""

import collections
import contextvars
import functools
import inspect
import itertools
import weakref

import anyio
import numpy as np
import pytest
from support import increment, kernel

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


def on_each_loop(test):
    @functools.wraps(test)
    def run(backend, **fixtures):
        async def main():
            with anyio.fail_after(30):
                await test(**fixtures)

        anyio.run(main, backend=backend)

    names = ["backend", *inspect.signature(test).parameters]
    kind = inspect.Parameter.KEYWORD_ONLY
    run.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return pytest.mark.parametrize("backend", ["asyncio", "trio"])(run)


async def successor(item):
    x = await gpuq.upload(np.array([item], "u4"))
    increment(x)
    return int((await gpuq.download(x))[0])


async def same(item):
    return item


async def where(_):
    return (await gpuq.upload(np.zeros(1))).device.index


async def streamed(items):
    for item in items:
        await anyio.lowlevel.checkpoint()
        yield item


@on_each_loop
async def test_results_come_in_the_order_of_the_items():
    for items in (range(12), iter(range(12)), streamed(range(12)), np.arange(12)):
        assert await gpuq.map(successor, items) == list(range(1, 13))
    assert await gpuq.map(successor, []) == []
    assert await gpuq.map(same, [None, False, None]) == [None, False, None]


@on_each_loop
async def test_items_spread_over_the_chosen_devices():
    assert set(await gpuq.map(where, range(2))) == {0, 1}
    assert set(await gpuq.map(where, range(8), devices=[1])) == {1}
    with gpuq.use(1):
        assert set(await gpuq.map(where, range(8), devices=gpuq.devices()[:1])) == {0}
        assert gpuq.current_device().index == 1


@on_each_loop
async def test_a_fast_device_takes_what_a_slow_one_cannot():
    left, rest_done = 60, anyio.Event()

    async def work(_):
        nonlocal left
        left -= 1
        if not left:
            rest_done.set()
        if gpuq.current_device().index == 0:
            await rest_done.wait()
        return gpuq.current_device().index

    counts = collections.Counter(await gpuq.map(work, range(60), concurrency=4))
    assert 1 <= counts[0] <= 3


@on_each_loop
async def test_concurrency_is_reached_and_never_passed():
    active, most, full = 0, 0, anyio.Event()

    async def work(item):
        nonlocal active, most
        active += 1
        most = max(most, active)
        if active == 5:
            full.set()
        await full.wait()
        await successor(item)
        active -= 1

    await gpuq.map(work, range(20), concurrency=5)
    assert most == 5


@on_each_loop
async def test_a_buffer_that_fn_closes_over_reaches_each_device_once():
    table = await gpuq.upload(np.arange(100_000, dtype="u4") * 2)
    look_up = kernel("x[i] = table[x[i]];", buffers="uint table, uint x")

    async def work(item):
        x = np.array([item], "u4")
        await gpuq.dispatch(look_up, table, x, 1, threads=1)
        return x[0]

    before = gpuq.stats().bytes_moved
    assert await gpuq.map(work, range(30)) == list(range(0, 60, 2))
    assert gpuq.stats().bytes_moved - before == table.nbytes


@on_each_loop
async def test_fn_may_write_shared_state_and_await_nothing():
    total = gpuq.zeros(1, "u4")

    async def work(_):
        increment(total)

    await gpuq.map(work, range(20))
    assert gpuq.stats().pending == 0
    assert await gpuq.download(total) == 20


@on_each_loop
async def test_maps_nest_and_fn_sees_the_callers_context():
    label = contextvars.ContextVar("label")
    label.set("caller")

    async def outer(count):
        return label.get(), await gpuq.map(successor, range(count))

    assert await gpuq.map(outer, [1, 2], concurrency=1) == [("caller", [1]), ("caller", [1, 2])]


@pytest.mark.parametrize("ordered", [True, False])
@on_each_loop
async def test_an_endless_iterator_is_read_only_a_little_ahead(ordered):
    class Result:
        pass

    alive, source = weakref.WeakSet(), itertools.count()

    async def work(_):
        alive.add(result := Result())
        return result

    async with gpuq.imap(work, source, ordered=ordered, concurrency=2) as results:
        for _ in range(200):
            await anext(results)
        await anyio.wait_all_tasks_blocked()
        assert len(alive) <= 20
    assert next(source) <= 220


@on_each_loop
async def test_a_stuck_item_holds_up_only_ordered_results():
    release, source = anyio.Event(), itertools.count()

    async def work(item):
        if item == 0:
            await release.wait()
        return item

    async with gpuq.imap(work, itertools.count(), ordered=False) as results:
        assert 0 not in [await anext(results) for _ in range(100)]
    async with gpuq.imap(work, source, concurrency=2) as results:
        await anyio.wait_all_tasks_blocked()
        assert next(iter(source)) <= 20
        release.set()
        assert [await anext(results) for _ in range(3)] == [0, 1, 2]


@on_each_loop
async def test_a_result_does_not_wait_for_the_next_item():
    send, receive = anyio.create_memory_object_stream(1)
    with send, receive:
        async with gpuq.imap(successor, receive) as results:
            for item in range(3):
                await send.send(item)
                assert await anext(results) == item + 1


class Sleepers:
    """An `fn` that never returns, and counts the calls that are still under way."""

    def __init__(self):
        self.started = self.asleep = 0

    async def __call__(self, _):
        self.started += 1
        self.asleep += 1
        try:
            await anyio.sleep_forever()
        finally:
            self.asleep -= 1


@on_each_loop
async def test_the_first_error_cancels_the_rest_and_names_its_item():
    sleepers = Sleepers()

    async def work(item):
        if item != "bad.png":
            await sleepers(item)
        raise KeyError("no such thing")

    with pytest.raises(KeyError, match="no such thing") as caught:
        await gpuq.map(work, itertools.chain(["a", "b", "bad.png"], itertools.repeat("c")))
    assert "item 2, 'bad.png'" in caught.value.__notes__[0]
    assert sleepers.started >= 2 and sleepers.asleep == 0
    assert await gpuq.map(successor, [1]) == [2]


@on_each_loop
async def test_no_error_of_fn_passes_for_the_end_of_the_items():
    async def work(item):
        if item == 2:
            raise StopAsyncIteration
        return item

    with pytest.raises((StopAsyncIteration, RuntimeError)):
        await gpuq.map(work, range(5), concurrency=1)
    with pytest.raises(RuntimeError):
        async with gpuq.imap(work, range(5), concurrency=1) as results:
            _ = [result async for result in results]


@on_each_loop
async def test_errors_of_the_items_and_of_the_block_are_raised_as_they_are():
    sleepers = Sleepers()
    with pytest.raises(ZeroDivisionError):
        await gpuq.map(sleepers, (1 // item for item in (2, 1, 0)))
    with pytest.raises(ZeroDivisionError):
        async with gpuq.imap(sleepers, range(9)):
            _ = await anyio.wait_all_tasks_blocked(), 1 // 0
    assert sleepers.started and not sleepers.asleep


@on_each_loop
async def test_leaving_or_cancelling_ends_every_call():
    sleepers = Sleepers()
    async with gpuq.imap(sleepers, itertools.count(), concurrency=3) as results:
        await anyio.wait_all_tasks_blocked()
    assert (sleepers.started, sleepers.asleep) == (3, 0)
    with pytest.raises(gpuq.ClosedError, match="async with"):
        await anext(results)
    async with anyio.create_task_group() as group:
        group.start_soon(functools.partial(gpuq.map, sleepers, range(9), concurrency=3))
        await anyio.wait_all_tasks_blocked()
        group.cancel_scope.cancel()
    assert (sleepers.started, sleepers.asleep) == (6, 0)


@on_each_loop
async def test_an_item_runs_again_after_a_loss_but_not_for_ever():
    async def work(item):
        if gpuq.current_device().index == 0 or item == "poison":
            raise gpuq.DeviceLostError("lost")
        return item

    assert await gpuq.map(work, range(6)) == list(range(6))
    with pytest.raises(gpuq.DeviceLostError, match="poison"):
        await gpuq.map(work, [1, "poison"])


@on_each_loop
async def test_progress_goes_to_stderr_and_only_when_asked_for(capsys):
    await gpuq.map(same, range(7))
    assert capsys.readouterr() == ("", "")
    await gpuq.map(same, range(7), progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "7/7" in err
    async with gpuq.imap(same, streamed(range(5)), progress=True) as results:
        assert [result async for result in results] == list(range(5))
    assert "5item" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fn", "items", "options", "message"),
    [
        (None, [1], {}, "async function"),
        (abs, [1], {}, "async def"),
        (same, 5, {}, "iterable"),
        (same, [1], {"concurrency": 0}, "concurrency"),
        (same, [1], {"concurrency": 1.5}, "concurrency"),
        (same, [1], {"devices": []}, "devices"),
        (same, [1], {"devices": [7]}, "7"),
    ],
)
async def test_bad_arguments_are_named(fn, items, options, message):
    with pytest.raises(gpuq.ArgumentError, match=message):
        await gpuq.map(fn, items, **options)

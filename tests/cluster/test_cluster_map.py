"""`map` and `imap` on two workers."""

import json
import os
import sys
import threading
import traceback
import tracemalloc

import anyio
import numpy as np
import pytest
import structlog
from distributed import Client

import gpuq
from cluster.common import PATIENCE, block_until, mark, marks, meet, same, successor, until
from gpuq import cluster

UNDER_WAY = 18  # 9 for each worker


def tasks_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


async def streamed(items):
    for item in items:
        await anyio.lowlevel.checkpoint()
        yield item


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_results_come_in_order_from_any_loop(client, address, backend):
    async def main():
        assert await cluster.map(client, successor, range(40)) == list(range(1, 41))
        assert await cluster.map(address, same, streamed([None, "a", 2.5])) == [None, "a", 2.5]
        assert await cluster.map(address.removeprefix("tcp://"), same, []) == []
        with anyio.move_on_after(0.1) as timer:
            await cluster.map(address, anyio.sleep, [1000])
        assert timer.cancelled_caught

    anyio.run(main, backend=backend)
    block_until(lambda: "gpuq-cluster" not in [thread.name for thread in threading.enumerate()])


async def test_an_asynchronous_client_serves_calls_side_by_side(address):
    async def both(sign):
        async def signed(item):
            return sign * item

        results[sign] = await cluster.map(client, signed, range(10))

    results = {}
    async with (
        Client(address, asynchronous=True, set_as_default=False) as client,
        anyio.create_task_group() as group,
    ):
        group.start_soon(both, 1)
        group.start_soon(both, -1)
    assert results == {1: list(range(10)), -1: list(range(0, -10, -1))}
    with pytest.raises(gpuq.ClosedError, match="client is closed"):
        await cluster.map(client, same, [1])


async def test_each_worker_runs_three_items_at_once(address, tmp_path):
    async def crowd(item):
        mark(tmp_path, "item", f"{os.getpid()}-{item}")
        await until(lambda: len(marks(tmp_path, "item")) >= 6)
        return os.getpid()

    pids = await cluster.map(address, crowd, range(6))
    assert sorted(pids.count(pid) for pid in set(pids)) == [3, 3]


@pytest.mark.parametrize("ordered", [True, False])
async def test_an_endless_iterator_is_read_only_a_little_ahead(address, ordered):
    taken = 0

    def endless():
        nonlocal taken
        while True:
            taken += 1
            yield taken

    async with cluster.imap(address, same, endless(), ordered=ordered) as results:
        seen = [await anext(results) for _ in range(5)]
        await until(lambda: taken >= 5 + 4 * UNDER_WAY)
        assert await cluster.map(address, same, [0]) == [0]  # time enough to read further
        assert taken == 5 + 4 * UNDER_WAY
    assert len(set(seen)) == 5 and (seen == [1, 2, 3, 4, 5] or not ordered)
    with pytest.raises(gpuq.ClosedError):
        await anext(results)


async def test_items_and_results_are_let_go(address):
    nbytes, count = 1 << 17, 100
    items = (np.zeros(nbytes, "u1") for _ in range(count))
    await cluster.map(address, same, [0])  # the imports are not to be counted
    tracemalloc.start()
    try:
        async with cluster.imap(address, same, items) as results:
            for _ in range(count - 1):
                await anext(results)
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < nbytes * count / 3


async def test_a_stuck_item_does_not_hold_up_unordered_results(address, tmp_path):
    async def stuck_first(item):
        if item == 0:
            await until(lambda: marks(tmp_path, "go"))
        return item

    async with cluster.imap(address, stuck_first, range(5), ordered=False) as results:
        assert {await anext(results) for _ in range(4)} == {1, 2, 3, 4}
        mark(tmp_path, "go")
        assert [result async for result in results] == [0]


async def test_an_item_is_taken_as_it_was_when_given(address):
    def refilled(array):
        for value in range(10):
            array[:] = value
            yield array

    async def total(array):
        array += 1
        return int(array.sum())

    assert await cluster.map(address, total, refilled(np.zeros(4))) == list(range(4, 44, 4))
    large = np.ones(3 << 20, "u4")  # Dask warns of a task of over 10 MB
    assert await cluster.map(address, total, [large]) == [6 << 20]


async def test_leaving_cancels_running_items_and_starts_no_more(client, tmp_path):
    async def forever(item):
        mark(tmp_path, "started", f"n{item}")
        try:
            await anyio.sleep_forever()
        finally:
            mark(tmp_path, "ended", f"n{item}")

    async with cluster.imap(client, forever, range(1000)):
        await until(lambda: len(marks(tmp_path, "started")) == 6)
    await until(lambda: marks(tmp_path, "ended") == marks(tmp_path, "started"))
    assert await cluster.map(client, same, range(20)) == list(range(20))
    assert len(marks(tmp_path, "started")) == 6
    await until(lambda: not tasks_on(client))


async def test_calls_cancelled_at_any_moment_leave_nothing_behind(client):
    for given in (1, 2, 5, 9, 17):
        with anyio.CancelScope() as call:

            async def items(given=given, call=call):
                for _ in range(given):
                    yield 1000
                call.cancel()

            await cluster.map(client, anyio.sleep, items())
    await until(lambda: not tasks_on(client))


async def test_a_worker_answers_dask_while_fn_blocks(client, tmp_path):
    async def hog(_):
        mark(tmp_path, "blocking")
        block_until(lambda: marks(tmp_path, "go"))

    async with cluster.imap(client, hog, [0]) as results:
        await until(lambda: marks(tmp_path, "blocking"))
        assert len(client.run(os.getpid, callback_timeout=PATIENCE / 2)) == 2
        mark(tmp_path, "go")
        await anext(results)


async def test_an_error_has_its_type_item_cause_and_traceback(address):
    class PickyError(Exception):
        def __init__(self, code, *, why):
            super().__init__(f"{code}: {why}")
            self.code = code

    async def fussy_function(item):
        if item == "bad":
            raise PickyError(7, why="no") from KeyError("inner")

    with pytest.raises(PickyError, match="7: no") as caught:
        await cluster.map(address, fussy_function, ["good", "good", "bad"])
    assert caught.value.code == 7 and isinstance(caught.value.__cause__, KeyError)
    text = "".join(traceback.format_exception(caught.value))
    assert "raise PickyError(7" in text and "item 2, 'bad', on worker local-" in text


async def test_an_error_that_cannot_be_pickled_keeps_its_type_and_text(address):
    async def locked_function(_):
        raise LookupError("with a lock", threading.Lock())

    with pytest.raises(LookupError, match=r"(?s)with a lock.*in locked_function.*item 0"):
        await cluster.map(address, locked_function, [0])


@pytest.mark.parametrize(
    ("slip", "field"),
    [
        (lambda: b"\xff".decode(), "reason"),
        (lambda: np.zeros(2).sum(axis=3), "axis"),
        (lambda: compile("1 +", "sum.py", "eval"), "filename"),
        (lambda: json.loads("{"), "pos"),
        (lambda: os.stat(""), "errno"),
        (lambda: threading.Lock().absent, "args"),
    ],
)
async def test_an_error_keeps_its_fields_whether_raised_or_returned(address, slip, field):
    async def raises(_):
        slip()

    async def returns(_):
        try:
            slip()
        except Exception as error:
            return error

    here = await returns(0)
    with pytest.raises(type(here)) as caught:
        await cluster.map(address, raises, [0])
    for there in caught.value, *await cluster.map(address, returns, [0]):
        assert (str(there), getattr(there, field)) == (str(here), getattr(here, field))
        assert "<lambda>" in [frame.name for frame in traceback.extract_tb(there.__traceback__)]


async def test_any_value_is_an_item(address):
    items = [1, 1, None, [1], {"a": 1}, (), (sum, [1, 2]), ("x", 0), "gpuqitem-a-0", 10**5000]
    assert await cluster.map(address, same, items) == items


async def test_fn_reads_no_input(address):
    assert await cluster.map(address, lambda _: same(sys.stdin.read()), [0]) == [""]


async def test_results_are_closed_by_a_cancellation_too(address):
    with anyio.CancelScope() as block:
        async with cluster.imap(address, anyio.sleep, [1000]) as results:
            block.cancel()
            await anext(results)
    with pytest.raises(gpuq.ClosedError), anyio.fail_after(PATIENCE):
        await anext(results)


async def returns_a_lock(_):
    return threading.Lock()


async def exits(_):
    raise SystemExit(3)


async def cancels(_):
    raise anyio.get_cancelled_exc_class()


async def stops(_):
    raise StopAsyncIteration


async def misuses(_):
    gpuq.zeros(-1)


async def overreaches(_):
    gpuq.empty(1 << 50)


@pytest.mark.parametrize(
    ("fn", "kind", "message"),
    [
        (returns_a_lock, gpuq.ArgumentError, "result, a lock, cannot be pickled"),
        (exits, RuntimeError, "SystemExit"),
        (cancels, gpuq.JobCancelledError, "cancellation of its own"),
        (stops, RuntimeError, "StopAsyncIteration"),
        (misuses, gpuq.ArgumentError, "-1"),
        (overreaches, gpuq.OutOfMemoryError, "cannot fit"),
        (abs, gpuq.ArgumentError, "async def"),
    ],
)
async def test_no_way_out_of_fn_hangs_or_passes_for_the_end(address, fn, kind, message):
    with pytest.raises(kind, match=f"(?s){message}.*item 0"):
        await cluster.map(address, fn, [0])


async def test_what_cannot_travel_is_named(address):
    lock = threading.Lock()

    async def locking(_):
        return lock.locked()

    class Unwelcome:
        def __reduce__(self):
            return __import__, ("gpuq_absent",)

    async def unwelcome(_):
        return Unwelcome()

    for fn, items, message in [
        (locking, [0], "fn cannot be pickled.*lock"),
        (same, [0, lock], "item 1, <unlocked.*cannot be pickled"),
        (same, [Unwelcome()], "item cannot be unpickled on the worker.*gpuq_absent"),
        (lambda _, x=Unwelcome(): x, [0], "fn cannot be unpickled on the worker"),  # noqa: B008
        (unwelcome, [0], "result of item 0 cannot be unpickled here"),
    ]:
        with pytest.raises(gpuq.ArgumentError, match=message):
            await cluster.map(address, fn, items)


async def test_progress_goes_to_stderr(address, capsys):
    await cluster.map(address, same, range(3), progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "3/3" in err


async def test_workers_logs_merge_and_carry_the_callers_context(address, logs, tmp_path, cli):
    async def logged(item):
        await meet(tmp_path, 2)
        return await successor(item)

    def events():
        lines = (line for log in logs.iterdir() for line in log.read_text().splitlines(True))
        return [json.loads(line) for line in lines if "a41f" in line and line.endswith("\n")]

    with structlog.contextvars.bound_contextvars(request="a41f"):
        async with gpuq.scope("night", priority="low"):
            await cluster.map(address, logged, range(8))
    await until(lambda: sum(event["kind"] == "dispatch" for event in events()) == 8)
    assert {
        (event["gpuq_worker"], event["name"], event["priority"])
        for event in events()
        if event["kind"] == "dispatch"
    } == {("local-0", "night/inc", "low"), ("local-1", "night/inc", "low")}
    report = json.loads(cli("report --json", *map(str, logs.iterdir())).out)
    assert [device["worker"] for device in report["devices"]] == ["local-0", "local-1"]

"""What `record` captures, refuses and keeps alive."""

import asyncio

import numpy as np
import pytest
from graph.common import ADD, OFTEN, add, counting, repeat, used
from support import increment, open_scheduler
from support.common import PATIENCE, read, refused
from support.rig import in_thread

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


def test_before_must_be_a_plain_function():
    async def refresh():
        pass

    with refused("before= is async"):
        gpuq.record(refresh)
    with refused("record: before", "function"):
        gpuq.record(3)
    with gpuq.record(lambda: refresh()) as graph:
        pass
    with refused("before= is async"):
        graph.replay()


@pytest.mark.parametrize("end", ["free", "drop"])
def test_it_keeps_its_buffers_alive_and_no_longer(end):
    with open_scheduler():
        total = gpuq.zeros(64, "u4")
        before = used()
        x = gpuq.asarray(np.full(64, 3, "u4"))
        with gpuq.record() as graph:
            made = gpuq.zeros(64, "u4")
            add(x, made)
            add(made, total)
        del x, made
        assert used() > before
        repeat(graph)
        last = graph.replay()
        if end == "free":
            graph.free()
            graph.free()
            with pytest.raises(gpuq.ClosedError, match="graph was freed"):
                graph.replay()
        else:
            del graph
        last.result(PATIENCE)
        assert set(read(total)) == {3 * OFTEN + 3} and used() == before


def test_a_buffer_that_was_freed_by_hand_ends_the_graph():
    x = gpuq.zeros(4, "u4")
    graph = counting(x)
    x.free()
    with pytest.raises(gpuq.ClosedError, match="after its .free"):
        graph.replay()
    with gpuq.record(), pytest.raises(gpuq.ClosedError, match="after its .free"):
        increment(x)


def test_an_error_in_the_block_leaves_nothing_behind():
    with open_scheduler():
        x = gpuq.zeros(64, "u4")
        before = used()
        with pytest.raises(KeyError), gpuq.record() as graph:  # noqa: PT012
            add(x, gpuq.zeros_like(x))
            increment(x)
            with refused("still being recorded"):
                graph.replay()
            raise KeyError
        with refused("ended in an error"):
            graph.replay()
        increment(x).result(PATIENCE)
        assert set(read(x)) == {1} and used() == before


async def test_a_captured_job_cannot_be_waited_for():
    x = gpuq.zeros(4, "u4")
    with gpuq.record() as graph:
        job = increment(x)
        with refused("inc was captured", "replay"):
            await job
    with refused("inc was captured"):
        job.result()
    with refused("after=", "part of a recording"):
        increment(x, after=[job])
    assert not job.done() and not job.cancel()
    await graph.replay()
    assert set(read(x)) == {1}


@pytest.mark.parametrize("size", [4, 1 << 17], ids=["small", "large"])
def test_host_transfers_are_refused_and_leave_the_recording_whole(size):
    x, array = gpuq.zeros(size, "u4"), np.ones(size, "u4")
    calls = (
        lambda: gpuq.upload(array, out=x),
        lambda: gpuq.asarray(array),
        lambda: gpuq.download(x),
        lambda: increment(array),
        lambda: add(array, x),
    )
    with gpuq.record() as graph:
        for call in calls:
            with refused("host memory", "before="):
                call()
        with refused("cannot be recorded"):
            gpuq.vulkan.record(lambda _: None, writes=[x])
        increment(x)
    repeat(graph, 1)
    assert set(read(x)) == {1} and array.flags.writeable and set(array) == {1}


async def test_other_tasks_and_threads_are_not_captured():
    mine, theirs = gpuq.zeros(4, "u4"), gpuq.zeros(4, "u4")

    async def child():
        await increment(theirs)

    with gpuq.record() as graph:
        increment(mine)
        await asyncio.create_task(child())
        in_thread(lambda: increment(theirs).result()).join()
        late = asyncio.create_task(child())
    await late
    await graph.replay()
    await graph.replay()
    assert (set(read(mine)), set(read(theirs))) == ({2}, {3})


@pytest.mark.parametrize("device", [0, 1])
def test_after_orders_captured_jobs_and_passes_on_a_failure(device):
    x, y = gpuq.zeros(4, "u4"), gpuq.zeros(4, "u4", device=device)
    with gpuq.record() as graph:
        increment(y, after=increment(x))
    assert [step.level for step in graph._steps] == [0, 1]
    repeat(graph, 2)
    failed = gpuq.vulkan.record(lambda _: 1 / 0, writes=[gpuq.empty(1)])
    with gpuq.record() as graph:
        increment(y, after=increment(x, after=failed))
    with pytest.raises(gpuq.DependencyError, match="ZeroDivisionError"):
        graph.replay().result(PATIENCE)
    with pytest.raises(gpuq.DependencyError):
        read(y)
    with pytest.raises(gpuq.GpuqError):
        failed.result()


def test_a_replay_inside_a_recording_becomes_part_of_it():
    x = gpuq.zeros(4, "u4")
    inner = counting(x)
    with gpuq.record(lambda: None) as refreshed:
        pass
    with gpuq.record() as outer:
        increment(x, after=inner.replay())
        inner.replay()
        with refused("before=", "inside a recording"):
            refreshed.replay()
    inner.free()
    repeat(outer)
    assert set(read(x)) == {11 * OFTEN}


async def test_an_empty_graph_replays():
    calls = []
    with gpuq.record(lambda: calls.append(1)) as graph:
        pass
    await graph.replay()
    with gpuq.record() as graph:
        increment(gpuq.zeros(0, "u4"))
        gpuq.copy(gpuq.empty(0), out=gpuq.empty(0))
    await graph.replay()
    assert calls == [1]


def test_a_graph_belongs_to_one_scheduler():
    outer = gpuq.zeros(4, "u4")
    with open_scheduler(), gpuq.record() as graph:
        increment(gpuq.zeros(4, "u4"))
        with refused("another scheduler"):
            increment(outer)
    with pytest.raises(gpuq.ClosedError):
        graph.replay()


def test_many_readers_of_a_whole_and_then_of_its_rows_make_few_edges():
    count = 300
    table, sums = gpuq.asarray(np.ones((count, 64), "u4")), gpuq.zeros((count, 64), "u4")
    with gpuq.record() as graph:
        for row in range(count):
            gpuq.dispatch(ADD, table, sums[row], 64, threads=64)
        for row in range(count):
            increment(table[row])
    assert sum(len(step.earlier) for step in graph._steps) < 4 * count
    repeat(graph, 2)
    assert set(read(sums).flat) == {3} and set(read(table).flat) == {3}

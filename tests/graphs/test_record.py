"""`record` and `replay`, as a user meets them."""

import asyncio
import gc
import itertools
import json
import time

import numpy as np
import pytest
from api.common import PATIENCE, ramp, read, refused, same, shader
from bindings.test_images import COMBINED, brighten, image_of
from bindings.test_indirect import COUNT, POINTERS
from order.ledger import Ledger, faults
from order.narrowings import NARROWINGS
from server.rig import in_thread
from support import increment, kernel, open_scheduler

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")

# A graph's cuts settle in its first replays, and only then are its commands kept.
OFTEN = 12
ADD = kernel("y[i] += x[i];", buffers="uint x, uint y", name="add")
SET = kernel("y[i] = x[i] + 1u;", buffers="uint x, uint y", name="set")


def add(x, y, **keywords):
    return gpuq.dispatch(ADD, x, y, x.size, threads=x.size, **keywords)


def counting(x, times=5):
    with gpuq.record() as graph:
        for _ in range(times):
            increment(x)
    return graph


def repeat(graph, times=OFTEN):
    for _ in range(times):
        graph.replay().result(PATIENCE)


def used():
    gpuq.synchronize().result(PATIENCE)
    gc.collect()
    gpuq.stats()  # what a graph lets go of takes one more turn
    return gpuq.stats().memory_used


async def test_nothing_runs_until_a_replay_which_sees_the_current_contents():
    x = gpuq.zeros(8, "u4")
    graph = counting(x)
    assert not read(x).any()
    for start in range(OFTEN):
        gpuq.fill(x, start)
        job = graph.replay()
        assert isinstance(job, gpuq.Job) and await job is None
        assert set(read(x)) == {start + 5}
    assert (job.name, job.device, repr(graph)) == ("replay", x.device, "<Graph of 5 jobs>")


def test_replays_queue_among_other_jobs_and_count_as_one_each():
    x, total = gpuq.zeros(8, "u4"), gpuq.zeros(8, "u4")
    graph, before = counting(x), gpuq.stats().jobs
    for _ in range(200):
        graph.replay()
        add(x, total)
    assert gpuq.stats().jobs - before == 400
    assert set(read(total)) == {5 * sum(range(201))}


def test_independent_work_shares_a_level():
    buffers = [gpuq.zeros(8, "u4") for _ in range(6)]
    with gpuq.record() as graph:
        for each in buffers:
            increment(each)
            increment(each)
    repeat(graph)
    before = gpuq.stats()
    repeat(graph, 1)
    after = gpuq.stats()
    # A cut in the middle of a level costs one more, and a slow machine may make some.
    assert after.barriers - before.barriers < 6
    assert [set(read(each)) for each in buffers] == [{2 * OFTEN + 2}] * 6


def test_kept_commands_are_ordered_like_any_others(monkeypatch):
    monkeypatch.setattr("gpuq._graph.segments.BATCH_SECONDS", 1.0)  # one segment on any machine
    with open_scheduler() as scheduler:
        ledger = Ledger(scheduler, {"inc": "u", "add": "ru"}, monkeypatch)
        x, y, z = (gpuq.zeros(64, "u4") for _ in range(3))
        with gpuq.record() as graph:
            increment(x)
            gpuq.copy(x, out=y)
            add(y, z)
            gpuq.fill(y, 7)
            add(y, z)
        for _ in range(OFTEN):
            graph.replay()
            increment(z)
        assert set(read(z)) == {sum(range(OFTEN + 1)) + 8 * OFTEN}
        assert ledger.executed == OFTEN - 1 and faults(ledger.take()) == []


def test_before_refreshes_the_inputs_of_each_replay():
    x, total, values = gpuq.empty(8, "u4"), gpuq.zeros(8, "u4"), iter(range(OFTEN))
    with gpuq.record(lambda: gpuq.upload(np.full(8, next(values), "u4"), out=x)) as graph:
        add(x, total)
    for _ in range(OFTEN):
        graph.replay()
    assert set(read(total)) == {sum(range(OFTEN))}
    with pytest.raises(StopIteration):
        graph.replay()
    assert set(read(total)) == {sum(range(OFTEN))}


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


@pytest.mark.parametrize("name", NARROWINGS)
def test_every_kind_of_argument_replays(name):
    uniform = shader("""layout(binding = 0) uniform U { uint add; };
        layout(binding = 1) buffer X { uint x[]; };
        layout(binding = 2) buffer Spare { uint spare[]; };
        void main() { x[gl_GlobalInvocationID.x] += add; spare[0] = 1u; }""")
    texels = shader("""layout(binding = 0, r32ui) uniform uimageBuffer t;
        int i = int(gl_GlobalInvocationID.x);
        void main() { imageStore(t, i, imageLoad(t, i) + 1u); }""")
    with open_scheduler(narrow=NARROWINGS[name]):
        x, y, small = gpuq.zeros(40, "u4"), gpuq.zeros(40, "u4"), gpuq.zeros(9, "u1")
        counts, total = gpuq.asarray([0, 1, 1], "u4"), gpuq.zeros(1, "u4")
        values = {"add": 10}
        with gpuq.record() as graph:
            gpuq.dispatch(uniform, values, x, None, threads=40)
            increment(x[1:4])  # bound through a copy
            gpuq.dispatch(texels, x, threads=40)
            gpuq.dispatch(shader(POINTERS), 2, x, y, threads=40)
            increment(counts[:1])
            gpuq.dispatch(shader(COUNT), total, groups=counts)
            gpuq.fill(small[1:8], 3)
            gpuq.copy(small[:8], out=small[1:])
        values["add"] = 1000
        repeat(graph)
        wanted = np.full(40, 11 * OFTEN, "u4")
        wanted[1:4] += OFTEN
        same(x, wanted)
        same(y, wanted + 2)
        assert read(total)[0] == sum(range(OFTEN + 1))
        assert read(small).tolist() == [0, 0, 3, 3, 3, 3, 3, 3, 3]


def test_images_replay_and_see_later_uploads():
    image, y = image_of(np.zeros((2, 2), "f4")), gpuq.empty(1)
    with gpuq.record() as graph:
        brighten(image)
        gpuq.fill(y, 0)
        gpuq.dispatch(shader(COMBINED), image.sampled("nearest"), y, threads=1)
    for start in range(OFTEN):
        gpuq.upload(np.full((2, 2), start, "f4"), out=image)
        graph.replay()
        graph.replay()
        assert read(y)[0] == start + 2


@pytest.mark.parametrize("migrate", [True, False])
def test_a_graph_spans_devices(migrate):
    with open_scheduler(2, migrate=migrate):
        a, b = (gpuq.zeros(64, "u4", device=index) for index in (0, 1))
        there, back = gpuq.empty_like(b), gpuq.empty_like(a)
        with gpuq.record() as graph:
            for _ in range(4):
                increment(a)
                increment(b)
            gpuq.copy(a, out=there)
            add(there, b)
            gpuq.copy(b, out=back)
        assert len(graph._stages) == 5  # the two chains are not cut where they interleave
        before = gpuq.stats().jobs
        for _ in range(OFTEN):
            graph.replay()
        assert gpuq.stats().jobs - before == OFTEN
        assert set(read(back)) == {4 * OFTEN + 4 * sum(range(OFTEN + 1))}


@pytest.mark.parametrize("name", NARROWINGS)
def test_it_is_encoded_again_once_a_buffer_has_moved(name):
    with open_scheduler(narrow=NARROWINGS[name], memory_limit=1 << 20):
        x = gpuq.zeros(1 << 15, "u4")
        graph, others = counting(x), []
        for _ in range(3):
            repeat(graph)
            moved = gpuq.stats().bytes_moved
            others += [gpuq.asarray(ramp(1 << 15)) for _ in range(9)]
            gpuq.synchronize().result(PATIENCE)
            assert gpuq.stats().bytes_moved > moved
        assert set(read(x)) == {3 * 5 * OFTEN}
        for each in others:
            same(each, ramp(1 << 15))


def test_a_graph_may_use_more_memory_than_the_device_has():
    with open_scheduler(memory_limit=1 << 20):
        buffers = [gpuq.zeros(1 << 15, "u4") for _ in range(20)]
        with gpuq.record() as graph:
            increment(buffers[0])
            for x, y in itertools.pairwise(buffers):
                gpuq.dispatch(SET, x, y, x.size, threads=x.size)
        repeat(graph, 3)
        assert set(read(buffers[-1])) == {3 + 19}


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


def test_a_replay_fails_only_for_spoiled_bytes_that_it_reads():
    x, total = gpuq.zeros(128, "u4"), gpuq.zeros(64, "u4")
    with gpuq.record() as graph:
        gpuq.fill(x[:64], 2)
        add(x[:64], total)
        add(x[64:], total)

    def spoil(part):
        with pytest.raises(gpuq.GpuqError):
            gpuq.vulkan.record(lambda _: 1 / 0, writes=[part]).result(PATIENCE)

    spoil(x[:64])
    repeat(graph, 1)
    assert read(x).sum() == read(total).sum() == 128
    spoil(x[100:])
    with pytest.raises(gpuq.DependencyError):
        repeat(graph, 1)
    with pytest.raises(gpuq.DependencyError):
        read(total)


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


def test_the_log_times_each_job_inside_by_name(tmp_path):
    path = tmp_path / "log.jsonl"
    with open_scheduler(log=path):
        x = gpuq.asarray(np.zeros(4, "u4"))
        with gpuq.scope("recording"), gpuq.record() as graph:
            increment(x, name="first")
            with gpuq.scope("layer"):
                increment(x)
        with gpuq.scope("request"):
            jobs = [graph.replay() for _ in range(3)]
        assert set(read(x)) == {6}
    events = [json.loads(line) for line in path.read_text().splitlines()]
    inside = [each for each in events if each["kind"] == "dispatch"]
    assert [each["name"] for each in inside] == ["request/first", "request/layer/inc"] * 3
    assert all(each["gpu_us"] > 0 for each in inside)
    assert [each["job"] for each in events if each["kind"] == "replay"] == [j.id for j in jobs]
    assert len({each["job"] for each in events}) == len(events)
    assert jobs[0].gpu_time == pytest.approx(sum(each["gpu_us"] for each in inside[:2]) / 1e6, 0.01)


def test_timing_gives_a_replay_the_time_of_all_its_segments():
    x = gpuq.zeros(4, "u4")
    untimed = counting(x).replay()
    untimed.result(PATIENCE)
    assert untimed.gpu_time is None
    with open_scheduler(timing=True):
        job = counting(gpuq.zeros(4, "u4")).replay()
        job.result(PATIENCE)
        assert job.records and job.gpu_time > job.record.gpu > 0


def test_each_threads_replay_sees_its_own_inputs():
    x, total, values = gpuq.empty(4, "u4"), gpuq.zeros(4, "u4"), iter(range(200))

    def refresh():
        gpuq.fill(x, next(values))
        time.sleep(0)  # let another thread in

    with gpuq.record(refresh) as graph:
        add(x, total)
    for thread in [in_thread(lambda: [graph.replay() for _ in range(50)]) for _ in range(4)]:
        thread.join()
    assert set(read(total)) == {sum(range(200))}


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

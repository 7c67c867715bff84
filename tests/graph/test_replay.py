"""What a replay does, as a user meets it."""

import itertools
import time

import numpy as np
import pytest
from graph.common import OFTEN, SET, add, counting, repeat
from support import increment, open_scheduler
from support.common import PATIENCE, ramp, read, same, shader
from support.ledger import Ledger, faults
from support.narrowings import NARROWINGS
from support.rig import in_thread
from support.samples import COMBINED, COUNT, POINTERS, brighten, image_of

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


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
    monkeypatch.setattr("gpuq.graph.segments.BATCH_SECONDS", 1.0)  # one segment on any machine
    with open_scheduler() as scheduler:
        ledger = Ledger(scheduler, {"inc": "u", "add": "ru"})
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

"""How a long replay shares its queue, and what becomes of one that is cut short."""

import pytest
from support import increment, kernel
from support.common import read
from support.rig import PATIENCE, counter, in_thread, until, value

import gpuq


def chain(rig, x, seconds):
    with gpuq.record() as graph:
        for position, each in enumerate(seconds):
            rig.work(x, position, seconds=each, name="work")
    return graph


def batches_of(rig, graph, settle=0):
    for _ in range(settle):
        graph.replay().result(PATIENCE)
    rig.batches.clear()
    graph.replay().result(PATIENCE)
    return list(rig.batches)


def test_a_short_graph_settles_into_one_kept_segment(rig):
    x = counter()
    graph = chain(rig, x, [3e-6] * 100)
    first = batches_of(rig, graph)
    assert first[0] == [0] and max(map(len, first)) > 20  # an unknown kernel ramps up
    assert batches_of(rig, graph, settle=3) == [list(range(100))]
    keeps = rig.keeps
    assert batches_of(rig, graph, settle=5) == [list(range(100))]
    assert rig.keeps == keeps > 0 and value(x) == 100 * 11


def test_a_long_graph_is_cut_to_the_time_of_a_batch(rig):
    x = counter()
    graph = chain(rig, x, [1e-4] * 200)
    for _ in range(6):
        batches = batches_of(rig, graph)
        assert rig.order == list(range(200)) and max(map(len, batches)) <= 10
    keeps = rig.keeps
    assert len(batches_of(rig, graph)) <= 25 and rig.keeps == keeps > 0


def test_a_slow_step_that_no_estimate_foresaw_is_cut_out(rig):
    x = counter()
    graph = chain(rig, x, [3e-6] * 70 + [0.05] + [3e-6] * 70)
    batches = batches_of(rig, graph, settle=12)
    assert [70] in batches and len(batches) <= 5


def test_another_stream_gets_its_turn_between_segments(rigged):
    with rigged(queues=1) as rig:
        x, y = counter(), counter()
        graph = chain(rig, x, [5e-4] * 60)
        other = rig.prepared("other")
        batches_of(rig, graph, settle=2)
        rig.batches.clear()
        rig.hold()
        replay = graph.replay()
        until(lambda: rig.order)
        assert not replay.cancel()
        in_thread(lambda: rig.work(y, "small", kernel=other)).join()
        rig.open()
        replay.result(PATIENCE)
        assert rig.order.index("small") < 20 and value(x) == 4 * 60


@pytest.mark.parametrize("devices", [1, 2])
def test_a_cancelled_replay_spoils_its_outputs_but_not_its_scratch(rigged, devices):
    passing = kernel("y[i] = x[i] + 1u;", buffers="uint x, uint y")
    with rigged(devices) as rig:
        x, out = counter(), counter()
        with gpuq.record() as graph:
            scratch = gpuq.empty_like(x)
            gpuq.dispatch(passing, x, scratch, 4, threads=4)
            gpuq.dispatch(passing, scratch, out, 4, threads=4, device=devices - 1)
        del scratch
        graph.replay().result(PATIENCE)
        rig.plug()
        job = graph.replay()
        assert job.cancel()
        rig.open()
        with pytest.raises(gpuq.JobCancelledError):
            job.result(PATIENCE)
        with pytest.raises(gpuq.DependencyError):
            read(out)
        gpuq.fill(out, 0)
        graph.replay().result(PATIENCE)
        assert value(out) == 2


def test_a_segment_that_cannot_be_sent_fails_the_replay_and_stops_the_rest(rig):
    x = counter()
    graph = chain(rig, x, [1e-3] * 10)
    batches_of(rig, graph, settle=2)
    rig.batches.clear()
    queue = rig._queues[0]
    submit = queue.submit

    def failing(batch, marks=0):
        if len(rig.order) == 3:
            queue.submit = submit
            raise gpuq.OutOfMemoryError("no room for commands")
        return submit(batch, marks)

    queue.submit = failing
    with pytest.raises(gpuq.OutOfMemoryError):
        graph.replay().result(PATIENCE)
    assert rig.order == [0, 1, 2]
    with pytest.raises(gpuq.DependencyError):
        read(x)
    gpuq.fill(x, 0)
    graph.replay()
    assert value(x) == 10


def test_commands_that_cannot_be_kept_are_recorded_each_time(rig):
    def failing(batch):
        raise gpuq.OutOfMemoryError("no room for commands")

    rig._queues[0].keep = failing
    x = counter()
    batches_of(rig, chain(rig, x, [3e-6] * 20), settle=5)
    assert value(x) == 120


def test_a_lost_device_ends_the_replay_and_the_graph(rigged):
    with rigged() as rig:
        x = counter()
        graph = chain(rig, x, [1e-3] * 20)
        cached = gpuq.recorded(increment)
        cached(x)
        batches_of(rig, graph, settle=2)
        rig.batches.clear()
        rig.hold()
        job = graph.replay()
        until(lambda: rig.order)
        rig.lose()
        with pytest.raises(gpuq.DeviceLostError, match="replay"):
            job.result(PATIENCE)
        with pytest.raises(gpuq.DeviceLostError, match="record it again"):
            graph.replay()
        gpuq.fill(x, 5)
        cached(x)
        assert value(x) == 6


def test_a_cap_of_one_job_holds_inside_a_graph(rigged):
    with rigged(max_batch_jobs=1) as rig:
        graph = chain(rig, counter(), [3e-6] * 6)
        assert batches_of(rig, graph, settle=3) == [[position] for position in range(6)]

"""A replay gives the results that the plain calls would, and spoils the same bytes."""

import contextlib
import random

import numpy as np
import pytest
from graph.common import OFTEN, add
from support import increment, kernel, open_scheduler
from support.common import PATIENCE, assign, read, shader

import gpuq
from gpuq import ops, vulkan

pytestmark = pytest.mark.usefixtures("gpu")

ROWS = 6
# Its buffer is read and written, as far as gpuq can tell, though it needs none of the old bytes.
THROUGH = kernel("t[i] = x[i]; y[i] = t[i] + t[i];", buffers="uint x, uint t, uint y")
WORD = "layout(binding = 0) buffer D { uint d; }%s;"
DUMMIES = {
    "buffer": (WORD % "", None, "atomicAdd(d, 1u)"),
    "list": (WORD % " ds[2]", [None, None], "atomicAdd(ds[0].d, 1u) + atomicAdd(ds[1].d, 1u)"),
    "large": ("layout(binding = 0) buffer D { uint d[70000]; };", None, "atomicAdd(d[69999], 1u)"),
    "texels": (
        "layout(binding = 0, r32ui) uniform uimageBuffer d;",
        None,
        "imageAtomicAdd(d, 0, 1u)",
    ),
    "image": (
        "layout(binding = 0, r32ui) uniform uimage2D d;",
        None,
        "imageAtomicAdd(d, ivec2(0), 1u)",
    ),
}


@pytest.fixture(params=["merged", "logged"])
def options(request, tmp_path):
    """With the log on, each step is a job of its own."""
    return {"log": tmp_path / "log.jsonl"} if request.param == "logged" else {}


def settle():
    with contextlib.suppress(gpuq.GpuqError):
        gpuq.synchronize().result(PATIENCE)


def spoil(*buffers):
    job = vulkan.record(lambda _: 1 / 0, writes=buffers)
    settle()
    return job


def seen(buffer):
    """Its contents, or None if they are spoiled."""
    with contextlib.suppress(gpuq.DependencyError):
        return read(buffer).tolist()


@contextlib.contextmanager
def held_back(rigs):
    for rig in rigs:
        rig.plug()
    yield
    for rig in rigs:
        rig.open()
    settle()


def cancel(call, *rigs):
    with held_back(rigs):
        assert call().cancel()


def graph_of(call):
    with gpuq.record() as graph:
        call()
    return graph


@pytest.mark.parametrize("kind", DUMMIES)
def test_a_dummy_is_zeros_in_every_replay(kind, options):
    declaration, dummy, old = DUMMIES[kind]
    counts = shader(f"""{declaration} layout(binding = 1) buffer Y {{ uint y; }};
        layout(local_size_x = 64) in;
        void main() {{ if (gl_GlobalInvocationID.x == 0u) y += 1u + 1000u * ({old}); }}""")
    with open_scheduler(**options):
        y = gpuq.zeros(1, "u4")
        with gpuq.record() as inner:
            for threads in (1, 1, 1 << 17):
                gpuq.dispatch(counts, dummy, y, threads=threads)
        outer = graph_of(lambda: (inner.replay(), inner.replay()))
        for _ in range(OFTEN):  # all in flight together
            inner.replay()
            outer.replay()
        assert seen(y) == [9 * OFTEN]


def test_an_empty_buffer_stays_empty():
    measure = kernel(
        "y[0] += 1u + x.length(); if (x.length() > 0) x[0]++;", buffers="uint x, uint y"
    )
    y = gpuq.zeros(1, "u4")
    graph = graph_of(lambda: gpuq.dispatch(measure, gpuq.empty(0, "u4"), y, 1, threads=1))
    for _ in range(OFTEN):
        graph.replay()
    assert seen(y) == [OFTEN]


def with_temporaries(x, out, device):
    """Sets `out` to 2, through every kind of buffer that a run makes for itself."""
    big = gpuq.empty(100_000, "u4")
    gpuq.dispatch(kernel("x[i] = 1u;"), big, big.size, threads=big.size)
    ones, spare = gpuq.empty(64, "u4"), gpuq.empty(64, "u4")
    ops.max(big, out=ones[:1])
    assign(x[1:64], ones[1:])  # bound through copies
    gpuq.dispatch(THROUGH, ones, spare, out, 64, threads=64, device=device)
    gpuq.dispatch(THROUGH, ones, None, out, 1, threads=1)
    image = gpuq.Image((1, 1), "u4")
    store = """layout(binding = 0, r32ui) uniform uimage2D d;
        layout(binding = 1) buffer Y { uint y; };
        void main() { y = imageAtomicAdd(d, ivec2(0), 1u) + 1u; }"""
    gpuq.dispatch(shader(store), image, spare, threads=1)
    gpuq.dispatch(THROUGH, spare, ones, out, 1, threads=1)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("first", range(4))
def test_no_nesting_carries_a_failure_in_temporaries(rigged, options, devices, first):
    with rigged(devices, **options) as rig:
        rigs = [rig, type(rig)(1)] if devices == 2 else [rig]
        x, out = gpuq.zeros(64, "u4"), gpuq.zeros(64, "u4")
        inner = graph_of(lambda: with_temporaries(x, out, devices - 1))
        if first % 2:
            inner.replay()
        outer = graph_of(lambda: (inner.replay(), inner.replay()))
        cached = gpuq.recorded(lambda: outer.replay())
        calls = [inner.replay, outer.replay, cached, graph_of(cached).replay]
        calls = calls[first:] + calls[:first]
        for cancelled in calls:
            for call in calls:
                cancel(cancelled, *rigs)
                assert seen(out) is None
                gpuq.fill(out, 0)
                call().result(PATIENCE)
                assert seen(out) == [2] * 64


def test_a_result_that_the_block_made_is_new_in_each_replay(rigged, options):
    with rigged(**options) as rig:
        x = gpuq.asarray(np.ones(64, "u4"))
        with gpuq.record() as inner:
            total = ops.max(x)
        outer = graph_of(lambda: (inner.replay(), increment(total)))
        for graph, wanted in [(outer, 2), (inner, 1)] * 2:
            cancel(graph.replay, rig)
            assert seen(total) is None
            graph.replay()
            assert seen(total) == wanted


@pytest.mark.parametrize("dropped", [False, True])
def test_state_that_was_seeded_from_outside_stays_spoiled(rigged, options, dropped):
    with rigged(**options) as rig:
        out = gpuq.zeros(64, "u4")
        with gpuq.record() as graph:
            state = gpuq.empty_like(out)
            increment(state)
            gpuq.copy(state, out=out)
        gpuq.fill(state, 7)
        if dropped:
            del state
        graph.replay()
        assert seen(out) == [8] * 64
        cancel(graph.replay, rig)
        with pytest.raises(gpuq.DependencyError):
            graph.replay().result(PATIENCE)


def test_a_buffer_between_two_graphs_carries_a_failure(rigged, options):
    with rigged(**options) as rig:
        x, out, between = gpuq.zeros(64, "u4"), gpuq.zeros(64, "u4"), gpuq.empty(64, "u4")
        with gpuq.record() as producer:
            assign(x, between)
        with gpuq.record() as consumer:
            increment(between)
            gpuq.copy(between, out=out)
        del between
        cancel(producer.replay, rig)
        with pytest.raises(gpuq.DependencyError):
            consumer.replay().result(PATIENCE)


def test_a_scope_drops_a_replay_that_writes_only_its_buffers_and_scratch(rigged, options):
    with rigged(**options) as rig:
        x = gpuq.zeros(100_000, "u4")
        graph = graph_of(lambda: ops.sum(x))
        graph.replay()
        with held_back([rig]), contextlib.suppress(KeyError), gpuq.scope():
            job = graph.replay()
            raise KeyError
        with pytest.raises(gpuq.JobCancelledError):
            job.result(PATIENCE)
        graph.replay().result(PATIENCE)


def test_only_the_steps_that_follow_a_failed_job_fail():
    x, y, z = (gpuq.zeros(4, "u4") for _ in range(3))
    failed = spoil(gpuq.empty(1))
    with gpuq.record() as graph:
        increment(y, after=increment(x, after=failed))
        increment(z)
    with pytest.raises(gpuq.DependencyError, match="inc did not run.*ZeroDivisionError"):
        graph.replay().result(PATIENCE)
    assert [seen(each) for each in (x, y, z)] == [None, None, [1] * 4]


def test_the_other_steps_are_spoiled_too_if_they_cannot_be_sent(rig):
    x, y = gpuq.zeros(4, "u4"), gpuq.zeros(4, "u4")
    graph = graph_of(lambda: (increment(x), increment(y)))
    graph.replay()
    spoil(x)
    queue = rig._queues[0]
    submit = queue.submit

    def failing(batch, marks=0):
        queue.submit = submit
        raise gpuq.OutOfMemoryError("no room for commands")

    queue.submit = failing
    with pytest.raises(gpuq.OutOfMemoryError):
        graph.replay().result(PATIENCE)
    assert seen(y) is None


def run_program(seed, table, devices):
    rng = random.Random(seed)
    rows = [table[row] for row in range(ROWS)] + [gpuq.empty(64, "u4") for _ in range(2)]
    for spare in rows[ROWS:]:
        assign(rows[rng.randrange(ROWS)], spare)
    for _ in range(8):
        (x, y), device = rng.sample(rows, 2), rng.randrange(devices)
        action = rng.choice([add, assign, "copy", "fill", "unaligned", "op"])
        if action == "copy":
            gpuq.copy(x, out=y)
        elif action == "fill":
            gpuq.fill(y[: rng.choice([32, 64])], rng.randrange(9))
        elif action == "unaligned":
            assign(x[:9], y[1:10], device=device)
        elif action == "op":
            ops.max(x, out=y[:1])
        else:
            action(x, y, device=device)


@pytest.mark.parametrize("devices", [1, 2])
def test_random_programs_give_and_spoil_the_same_bytes(options, devices):
    with open_scheduler(devices, **options):
        for seed in range(12):
            rng = random.Random(seed)
            plain, replayed = (gpuq.zeros((ROWS, 64), "u4") for _ in range(2))
            with gpuq.record() as graph:
                run_program(seed, replayed, devices)
            for _ in range(4):
                bad, *good = rng.sample(range(ROWS), 4)
                for table in (plain, replayed):
                    spoil(table[bad][32:])
                    for row in good:
                        gpuq.fill(table[row], row)
                run_program(seed, plain, devices)
                graph.replay()
                settle()
                halves = [table.reshape(-1, 32) for table in (plain, replayed)]
                assert [seen(each) for each in halves[0]] == [seen(each) for each in halves[1]], (
                    seed
                )

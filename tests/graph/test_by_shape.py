"""`@recorded` for a server: other buffers in each call, a cap, and `prepare`."""

import contextlib
import dataclasses
import json
import weakref

import numpy as np
import pytest
from graph.common import OFTEN, add, tracked, used
from support import increment, open_scheduler
from support.common import PATIENCE, assign, ramp, same, shader
from support.rig import new_kernel, value

import gpuq
from gpuq import ops

pytestmark = pytest.mark.usefixtures("gpu")


def model(x, y):
    """y = 2 x + 5"""
    hidden = gpuq.empty_like(x)
    assign(x, hidden)
    add(x, hidden)
    for _ in range(3):
        increment(hidden)
    assign(hidden, y)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("logged", [False, True])
def test_each_call_has_its_own_buffers_with_all_in_flight(tmp_path, devices, logged):
    with open_scheduler(devices, log=tmp_path / "log" if logged else None):
        step, runs = tracked(model, by="shape")
        pairs = [
            (gpuq.asarray(ramp(64) + n, device=n % devices), gpuq.empty(64, "u4"))
            for n in range(3 * OFTEN)
        ]
        for x, y in pairs + pairs[:1] * OFTEN + pairs:
            step(x, y)
        for n, (_, y) in enumerate(pairs):
            same(y, 2 * (ramp(64) + n) + 5)
    assert len(runs) == devices
    if logged:
        events = map(json.loads, (tmp_path / "log").read_text().splitlines())
        assert sum(each.get("kind") == "replay" for each in events) == 7 * OFTEN


def test_shapes_types_alignments_and_overlaps_tell_calls_apart():
    step, runs = tracked(lambda x, y: gpuq.copy(x, out=y), by="shape")
    layouts = [(0, 512, 64), (0, 512, 32), (1, 512, 64), (0, 0, 64), (0, 8, 64), (8, 0, 64)]
    for shift in (0, 1024, 0, 2048):
        for source, target, count in layouts:
            wanted = ramp(4096)
            whole = gpuq.asarray(wanted)
            x, y = (slice(shift + at, shift + at + count) for at in (source, target))
            step(whole[x], whole[y])
            wanted[y] = wanted[x].copy()
            same(whole, wanted)
        assert len(runs) == len(layouts)
    step(gpuq.zeros(64, "i4"), gpuq.zeros(64, "i4"))
    assert len(runs) == len(layouts) + 1


def test_views_that_the_function_takes_follow_the_argument():
    @gpuq.recorded(by="shape")
    def rows(table, total):
        assign(table[0], table[1])  # of an odd length, so that this is bound through a copy
        ops.max(table[1], out=total)

    for n in range(OFTEN):
        table, total = gpuq.asarray(ramp(66).reshape(2, 33) + n), gpuq.empty((), "u4")
        rows(table, total)
        same(total, np.array(33 + n, "u4"))


def test_an_argument_may_be_a_buffer_that_the_function_also_has_by_name():
    weights = gpuq.asarray(np.ones(4, "u4"))

    @gpuq.recorded(by="shape")
    def step(x):
        increment(weights)
        add(weights, x)

    other = gpuq.zeros(4, "u4")
    for x in weights, other, weights, other:
        step(x)
    assert (value(weights), value(other)) == (13, 18)


def test_buffers_in_containers_and_images_are_replaced_too():
    @dataclasses.dataclass
    class Request:
        inputs: dict
        image: gpuq.Image

    paint = shader("""layout(binding = 0) buffer X { uint x; };
        layout(binding = 1, r32ui) uniform uimage2D d;
        void main() { imageStore(d, ivec2(0), uvec4(x)); }""")
    step, runs = tracked(
        lambda r: gpuq.dispatch(paint, r.inputs["x"][0], r.image, groups=1), by="shape"
    )
    made = [Request({"x": [gpuq.asarray([n], "u4")]}, gpuq.Image((1, 1), "u4")) for n in range(4)]
    for request in made:
        step(request)
    assert [value(request.image) for request in made] == [0, 1, 2, 3] and len(runs) == 1


def test_a_requests_replay_is_dropped_and_the_next_is_unharmed(rig):
    step = gpuq.recorded(model, by="shape")

    def request():
        y = gpuq.empty(64, "u4")
        return step(gpuq.zeros(64, "u4"), y), y

    assert value(request()[1]) == 5
    rig.plug()
    with contextlib.suppress(KeyError), gpuq.scope():
        dropped, _ = request()
        raise KeyError
    cancelled, _ = request()
    assert cancelled.cancel()
    _, y = request()
    rig.open()
    assert value(y) == 5
    with pytest.raises(gpuq.JobCancelledError):
        dropped.result(PATIENCE)


def test_it_keeps_no_callers_buffer_and_takes_no_more_memory_with_time():
    with open_scheduler():
        step, sizes = gpuq.recorded(model, by="shape"), []
        for _ in range(3):
            for _ in range(OFTEN):
                x = gpuq.zeros(1024, "u4")
                step(x, gpuq.empty_like(x))
            gone = weakref.ref(x)
            del x
            sizes.append(used())
            assert gone() is None
        assert sizes == [4096] * 3


def test_an_address_cannot_be_taken_of_what_only_stands_for_a_buffer():
    with pytest.raises(gpuq.ArgumentError, match="only stand for"):
        gpuq.recorded(lambda x: gpuq.fill(x, x.address & 1), by="shape")(gpuq.zeros(4, "u4"))


@pytest.mark.parametrize("by", ["buffer", "shape"])
def test_max_graphs_keeps_the_latest_and_the_warning_names_it(caplog, by):
    step, runs = tracked(increment, by=by, max_graphs=3)
    xs = [gpuq.zeros(n, "u4") for n in range(1, 5)]
    for x in xs[:3] * 10 + [xs[0], xs[3], xs[0], xs[2]]:
        step(x)
    assert len(runs) == 4 and "max_graphs" not in caplog.text
    for x in xs * 10:
        step(x)
    assert caplog.text.count("max_graphs=3") == 1


@pytest.mark.parametrize("by", ["buffer", "shape", "graph", "method"])
def test_prepare_builds_the_pipelines_and_runs_nothing(by):
    kernel, runs, x = new_kernel(), [], gpuq.zeros(4, "u4")

    def body(x):
        runs.append(gpuq.dispatch(kernel, x, 4, 0xFFFFFFFF, 1, threads=4))

    class Model:
        @gpuq.recorded
        def step(self, x):
            body(x)

    if by == "graph":
        with gpuq.record() as graph:
            body(x)
        prepare, call = graph.prepare, graph.replay
    else:
        step = Model().step if by == "method" else gpuq.recorded(body, by=by)
        prepare, call = lambda: step.prepare(x), lambda: step(x)
    prepare().result(PATIENCE)
    assert value(x) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(type(x.device._state.open().logical), "create_pipeline")
        call().result(PATIENCE)
    assert value(x) == len(runs) == 1


@pytest.mark.parametrize("keywords", [{"by": "size"}, {"by": None}, {"max_graphs": 0}], ids=repr)
def test_bad_options_are_refused(keywords):
    with pytest.raises(gpuq.ArgumentError, match=next(iter(keywords))):
        gpuq.recorded(**keywords)

"""`@recorded`: when it records, and what it keeps."""

import array
import collections
import dataclasses
import pickle
import types
import weakref

import cloudpickle
import numpy as np
import pytest
from graph.common import add, tracked, used
from support import increment, open_scheduler
from support.common import read, refused

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


async def test_it_records_once_for_each_set_of_buffers():
    step, runs = tracked(add)
    a, b = gpuq.asarray(np.ones(4, "u4")), gpuq.zeros(4, "u4")
    for _ in range(5):
        step(a, b)
        job = step(b[:], a[:])
    await job
    assert (len(runs), job.name) == (2, "counted")
    assert (read(a)[0], read(b)[0]) == (89, 55)


@dataclasses.dataclass
class Settings:
    rate: float


def test_what_counts_as_a_change():
    x, other = gpuq.zeros(256, "u4"), gpuq.zeros(256, "u4")
    image, kernel = gpuq.Image((2, 2)), gpuq.recorded
    values = [
        *(x, other, x[:64], x[64:128], x.reshape(16, 16), x.view("i4")),
        *(1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(1), np.int32(1), "1", b"1", None),
        *([1, x], (1, x), [1, other], {"k": x}, {"k": other}, Settings(1.0), Settings(2.0)),
        *(image, image.sampled(), image.sampled("nearest"), kernel, np.dtype("f4"), slice(2)),
    ]
    step, runs = tracked(lambda value: None)
    for _ in range(2):
        for value in values:
            step(value)
    assert len(runs) == len(values)
    with gpuq.use(1):
        step(1)
    step(value=1)
    assert len(runs) == len(values) + 2


def test_a_changed_scalar_takes_effect():
    x = gpuq.zeros(4, "u4")
    step = gpuq.recorded(lambda settings, out: gpuq.fill(out, settings.rate))
    settings = Settings(1)
    for settings.rate in (1, 2, 1, 3):
        step(settings, out=x)
        assert set(read(x)) == {settings.rate}


def test_a_method_is_recorded_for_each_instance_and_keeps_none():
    class Model:
        def __init__(self):
            self.state = gpuq.zeros(4, "u4")

        @gpuq.recorded
        def step(self):
            """Count."""
            increment(self.state)

    one, two = Model(), Model()
    for model in (one, one, two):
        model.step()
    assert (set(read(one.state)), set(read(two.state)), one.step.__doc__) == ({2}, {1}, "Count.")
    one.state = gpuq.zeros(4, "u4")
    one.step()
    assert set(read(one.state)) == {1}
    gone = weakref.ref(one)
    del one
    assert gone() is None


def test_it_keeps_its_temporaries_for_as_long_as_the_callers_buffers():
    def double(x):
        twin = gpuq.empty_like(x)
        gpuq.copy(x, out=twin)
        add(twin, x)

    with open_scheduler():
        step, runs = tracked(double)
        before = used()
        for _ in range(3):
            x = gpuq.asarray(np.ones(1024, "u4"))
            for _ in range(4):
                step(x)
            assert set(read(x)) == {16} and used() == before + 2 * x.nbytes
            del x
            assert used() == before
        assert len(runs) == 3


def test_the_cache_is_bounded_and_warns_once_if_it_never_hits(caplog):
    def noisy(x, value):
        gpuq.fill(gpuq.empty_like(x), value)

    with open_scheduler():
        step, runs = tracked(noisy)
        x = gpuq.zeros(1024, "u4")
        for value in range(200):
            step(x, value)
        assert used() == 2 * x.nbytes
        step(x, 199)
        assert len(runs) == 200
    assert [each.message.split(",")[0] for each in caplog.records if "never" in each.message] == [
        "counted was recorded 48 times in a row and never replayed"
    ]


def test_a_new_buffer_in_each_call_earns_the_warning_sooner(caplog):
    step = gpuq.recorded(increment)
    for _ in range(20):
        step(gpuq.zeros(4, "u4"))
    assert "increment was recorded 17 times in a row" in caplog.text


def test_it_may_return_an_argument():
    x, total = gpuq.asarray(np.ones(4, "f4")), gpuq.empty(())
    step = gpuq.recorded(gpuq.ops.sum)
    for value in (1, 2):
        gpuq.fill(x, value)
        assert step(x, out=total).result() is None and read(total) == 4 * value


def test_inside_a_recording_it_is_part_of_that():
    x = gpuq.zeros(4, "u4")
    inner = gpuq.recorded(increment)

    @gpuq.recorded
    def outer(x):
        increment(x, after=inner(x))
        return inner(x)

    outer(x)
    outer(x)
    assert set(read(x)) == {6}


def test_misuse_is_refused_and_caches_nothing():
    async def asynchronous(x):
        pass

    def flaky(x):
        increment(x)
        failures.pop()()

    x, failures = gpuq.zeros(4, "u4"), [lambda: None, lambda: 1 / 0]
    with refused("asynchronous is async"):
        gpuq.recorded(asynchronous)
    with refused("recorded", "a function"):
        gpuq.recorded(3)
    with refused("returned a Buffer", "out="):
        gpuq.recorded(gpuq.zeros_like)(x)
    with refused("increment is recorded", "ndarray", "Upload"):
        gpuq.recorded(increment)(np.zeros(4, "u4"))
    step = gpuq.recorded(flaky)
    with pytest.raises(ZeroDivisionError):
        step(x)
    step(x)
    step(x)
    assert set(read(x)) == {2}
    x.free()
    with pytest.raises(gpuq.ClosedError):
        gpuq.recorded(increment)(x)


def test_containers_count_by_their_members_and_unlisted_attributes_by_their_owner():
    @dataclasses.dataclass
    class Layer:
        width: int

        def __post_init__(self):
            self.state = gpuq.zeros(self.width, "u4")

    step = gpuq.recorded(lambda layer: increment(layer.state))
    first = gpuq.recorded(lambda ring, device: increment(ring[0], device=device))
    one, two = Layer(4), Layer(4)
    ring, bag = collections.deque([one.state, two.state]), types.SimpleNamespace()
    for layer in (one, two, one, two):
        step(layer)
        first(ring, gpuq.current_device())
        ring.rotate()
        bag.state = layer.state
        step(bag)
    assert set(read(one.state)) == set(read(two.state)) == {6}


def test_what_cannot_be_compared_is_refused():
    class Slotted:
        __slots__ = ()

    endless = []
    endless.append(endless)
    step = gpuq.recorded(lambda value: None)
    for value, words in (
        (array.array("f", [1]), "Upload"),
        ({1}, "tuple"),
        (Slotted(), "__weakref__"),
        (endless, "contains itself"),
    ):
        with refused("whether an argument has changed", words):
            step(value)


def test_a_temporary_may_be_freed_in_the_function():
    @gpuq.recorded
    def double(x):
        twin = gpuq.empty_like(x)
        gpuq.copy(x, out=twin)
        add(twin, x)
        twin.free()

    x = gpuq.asarray(np.ones(4, "u4"))
    for _ in range(3):
        double(x)
    assert set(read(x)) == {8}


def test_it_pickles_without_its_graphs():
    x, step = gpuq.zeros(4, "u4"), gpuq.recorded(lambda x: gpuq.fill(x, 3))
    step(x)
    gpuq.fill(x, 0)
    pickle.loads(cloudpickle.dumps(step))(x)
    assert set(read(x)) == {3}

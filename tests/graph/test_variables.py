"""A recorded function notices that a global or closure variable gives another buffer."""

import collections
import dataclasses
import pickle
import types

import pytest
from support import increment
from support.rig import counter, value

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")

state = None
runs = []


def directly():
    increment(state)


def through_a_helper():
    [directly() for _ in range(1)]


class Layer:
    @property
    def weights(self):
        return state


class Model:
    def __init__(self):
        self.layers = [Layer()]

    def forward(self):
        increment(self.layers[0].weights)


@dataclasses.dataclass(slots=True)
class Slots:
    x: object


def graph_of(x):
    with gpuq.record() as graph:
        increment(x)
    return graph


model, helpers = Model(), [directly]
WAYS = {
    "global": (directly, lambda x: x),
    "helper": (through_a_helper, lambda x: x),
    "method": (lambda: model.forward(), lambda x: x),
    "listed helper": (lambda: helpers[0](), lambda x: x),
    "slots": (lambda: increment(state.x), Slots),
    "deque": (lambda: increment(state[0]), lambda x: collections.deque([x])),
    "graph": (lambda: state.replay(), graph_of),
    "closure": (lambda: state(), lambda x: lambda: increment(x)),
    "list": (lambda: increment(state[0]), lambda x: [x]),
    "dict": (lambda: increment(state["x"][0]), lambda x: {"x": (x,)}),
    "object": (lambda: increment(state.x), lambda x: types.SimpleNamespace(x=x)),
}


@pytest.mark.parametrize("by", ["buffer", "shape"])
@pytest.mark.parametrize("way", WAYS)
def test_a_rebound_global_is_followed(monkeypatch, way, by):
    body, wrap = WAYS[way]

    @gpuq.recorded(by=by)
    def step():
        runs.append(None)
        body()

    runs.clear()
    old, new = counter(), counter()
    for x, times in (old, 3), (new, 4):
        monkeypatch.setitem(globals(), "state", wrap(x))
        for _ in range(times):
            step()
    assert (value(old), value(new), len(runs)) == (3, 4, 2)


def test_closure_variables_that_are_swapped_need_two_graphs():
    front, back, calls = counter(), counter(), []
    first, second = front, back

    @gpuq.recorded
    def step():
        calls.append(None)
        increment(front)

    for _ in range(9):
        step()
        front, back = back, front
    assert (value(first), value(second), len(calls)) == (5, 4, 2)


def test_a_rebound_image_is_followed():
    image = old = gpuq.Image((1, 1), "u4")
    step = gpuq.recorded(lambda n: gpuq.fill(image, n))
    step(1)
    gpuq.fill(old, 7)
    image = gpuq.Image((1, 1), "u4")
    step(1)
    assert (value(old), value(image)) == (7, 1)


def test_a_variable_that_the_function_itself_rebinds_is_no_change():
    result, calls = None, []

    @gpuq.recorded
    def step(x):
        nonlocal result
        calls.append(None)
        increment(x)
        result = gpuq.empty_like(x)
        gpuq.copy(x, out=result)

    x = counter()
    for _ in range(5):
        step(x)
    assert (value(result), len(calls)) == (5, 1)


def test_a_helper_that_is_an_argument_is_looked_into(monkeypatch):
    step, xs = gpuq.recorded(lambda helper: helper()), [counter(), counter()]
    for x in xs:
        monkeypatch.setitem(globals(), "state", x)
        step(helper=directly)
    assert [value(x) for x in xs] == [1, 1]


def test_keys_count_and_so_does_a_variable_that_was_none():
    a, b, named, extra = counter(), counter(), None, None

    @gpuq.recorded
    def step():
        increment(named["target"])
        if extra is not None:
            increment(extra)

    for named, extra in [  # noqa: B007
        ({"target": a, "other": b}, None),
        ({"other": a, "target": b}, None),
        ({"other": a, "target": b}, b),
    ]:
        step()
    assert (value(a), value(b)) == (1, 3)


def test_data_beside_a_buffer_is_no_change():
    run, calls = {"x": counter(), "losses": [], "last": None}, []

    @gpuq.recorded
    def step():
        calls.append(None)
        increment(run["x"])

    for n in range(300):
        step()
        run["losses"].append(0.5 * n)
        run["last"] = Layer(), gpuq.download(run["x"]), gpuq.current_device()
    assert (value(run["x"]), len(calls)) == (300, 1)


class Static:
    @staticmethod
    @gpuq.recorded
    def step(x):
        increment(x)


def test_a_static_method_pickles_by_its_name():
    assert pickle.loads(pickle.dumps(Static.step)) is Static.step

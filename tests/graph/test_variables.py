"""A recorded function notices that a global or closure variable gives another buffer."""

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


class Model:
    def forward(self):
        directly()


model = Model()
WAYS = {
    "global": (directly, lambda x: x),
    "helper": (through_a_helper, lambda x: x),
    "method": (lambda: model.forward(), lambda x: x),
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

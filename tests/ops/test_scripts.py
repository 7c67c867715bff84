"""Sizes that no test machine has the memory for. A script needs only their shapes."""

import dataclasses
from math import prod

import numpy as np
import pytest
from support import minimum

import gpuq
from gpuq.launch.grids import lay_out
from gpuq.ops import convert, gather, lanes, matrices, reductions, sorting
from gpuq.ops.script import Script

HUGE = (1 << 33) + 5


def views_of(step):
    return [each for each in step.args if isinstance(each, gpuq.Buffer)]


def written(rig, op, write, shapes, dtype, *options, view=lambda whole: whole):
    """The script and its dispatches, having checked each against the least that Vulkan promises."""
    info = dataclasses.replace(minimum(rig.info), kind="discrete")
    script = Script(op, info, 1 << 40, rig.device._state)
    write(script, *[view(script.empty(shape, np.dtype(dtype))) for shape in shapes], *options)
    dispatches = [step for step in script.steps if not isinstance(step.action, str)]
    for step in dispatches:
        kernel, spans = step.action, [each._span for each in views_of(step)]
        assert all(0 < span.extent() <= info.limits.max_storage_range for span in spans)
        assert all(0 <= value < 1 << 32 for value in step.args if type(value) is int)
        threads, width = np.atleast_1d(step.threads), kernel.local_size
        if hasattr(kernel, "_function"):
            grid = lay_out(op, step.threads, None, width, info.limits)
            threads, width = np.array(grid.threads), (grid.form.threads, 1, 1)
        assert (threads <= 65535 * np.array(width)[: len(threads)]).all()
    return script, dispatches


def reached(steps, buffer):
    """The bytes of its elements that the steps' views have, between them."""
    views = [view for step in steps for view in views_of(step)]
    return sum(view.nbytes for view in views if view._span.resource is buffer._span.resource)


def test_conversion(rig):
    script, steps = written(rig, "astype", convert.astype, [(HUGE,)], "u1", np.dtype("f2"))
    assert [reached(steps, each) for each in script.buffers] == [HUGE, 2 * HUGE]
    assert steps[-1].args[0].nbytes < 1 << 20  # the one part that is bound through a copy


def test_a_transposed_conversion(rig):
    shape, half = (70_001, 70_003), np.dtype("f2")
    script, steps = written(rig, "astype", convert.astype, [shape], "u1", half, view=lambda b: b.T)
    assert [reached(steps, each) for each in script.buffers] == [prod(shape), 2 * prod(shape)]


@pytest.mark.parametrize(
    ("shape", "axes"), [((HUGE,), None), ((5, HUGE // 50), (0,)), ((90_001, 90_001), (0,))]
)
def test_reduction(rig, shape, axes):
    script, steps = written(rig, "sum", reductions.total, [shape], "u1", axes, False)
    assert reached(steps, script.buffers[0]) == prod(shape)
    assert reached(steps, script.results[0]) == script.results[0].nbytes


def test_running_sums(rig):
    script, steps = written(rig, "cumsum", reductions.cumsum, [(HUGE,)], "u1", None)
    assert [reached(steps, each) for each in script.buffers[:2]] == [2 * HUGE, 8 * HUGE]


def test_positions_and_sorts_have_a_limit(rig):
    with pytest.raises(gpuq.ArgumentError, match=r"over the limit of 2\*\*32 - 1"):
        written(rig, "argmax", reductions.extreme, [(HUGE,)], "u1", None, False)
    with pytest.raises(gpuq.ArgumentError, match=r"over the limit of 2\*\*30"):
        written(rig, "sort", sorting.sort, [(HUGE,)], "u1", 0)
    with pytest.raises(gpuq.ArgumentError, match=r"must have from 1 to 2\*\*31 - 1"):
        written(rig, "take", gather.take, [(HUGE,), (3,)], "u1", 0)
    _, steps = written(rig, "argsort", sorting.sort, [(1 << 26,)], "u1", 0)
    assert len(steps) > 2


@pytest.mark.parametrize("shape", [(HUGE // 3, 3), (7, HUGE // 7)])
def test_interleaving(rig, shape):
    script, steps = written(rig, "interleave", lanes.interleave, [shape], "u1", 4)
    assert [reached(steps, each) for each in script.buffers] == [prod(shape)] * 2


@pytest.mark.parametrize(("m", "n", "k"), [(HUGE, 1, 1), (1, 2, HUGE), (20_000, 9000, 9000)])
def test_products_are_cut_into_short_dispatches(rig, m, n, k):
    script, steps = written(rig, "matmul", matrices.matmul, [(m, k), (k, n)], "f4", None)
    own = [step for step in steps if reached([step], script.buffers[0])]
    work = [prod(step.args[4:7]) * step.threads[2] for step in own]
    assert sum(work) == m * n * k and max(work) <= 1 << 35

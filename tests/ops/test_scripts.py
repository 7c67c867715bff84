"""Sizes that no test machine has the memory for. A script needs only their shapes."""

import dataclasses
from math import prod

import numpy as np
import pytest
from support import minimum

from gpuq.ops import convert, lanes, matrices, reductions
from gpuq.ops.script import Form, Script

HUGE = (1 << 33) + 5


def written(rig, op, write, shapes, dtype, *options):
    """The script and its dispatches, having checked each against the least that Vulkan promises."""
    info = dataclasses.replace(minimum(rig.info), kind="discrete")
    script = Script(op, info, 1 << 40)
    write(script, *[Form(shape, np.dtype(dtype)) for shape in shapes], *options)
    dispatches = [step for step in script.steps if not isinstance(step.action, str)]
    for kernel, runs, values, threads in dispatches:
        assert all(0 < run.nbytes <= info.limits.max_storage_range for run in runs)
        assert all(0 <= value < 1 << 31 for value in values)
        assert (
            np.atleast_1d(threads) <= 65535 * np.array(kernel.local_size)[: np.size(threads)]
        ).all()
    return script, dispatches


def covered(runs):
    """How many bytes they hold, given that each starts where the last one ended."""
    end = 0
    for run in runs:
        assert run.offset == end
        end += run.nbytes
    return end


def test_conversion(rig):
    _, steps = written(rig, "astype", convert.astype, [(HUGE,)], "u1", np.dtype("f2"))
    assert [covered(step.slices[i] for step in steps) for i in (0, 1)] == [HUGE, 2 * HUGE]
    assert steps[-1].slices[0].nbytes < 1 << 20  # the one part that is bound through a copy


def test_reduction(rig):
    script, steps = written(rig, "sum", reductions.reduce, [(HUGE,)], "u1")
    assert covered(step.slices[0] for step in steps if step.slices[0].slot == 0) == HUGE
    assert steps[-1].slices[1].slot == script.result


@pytest.mark.parametrize("shape", [(HUGE // 3, 3), (7, HUGE // 7)])
def test_interleaving(rig, shape):
    script, steps = written(rig, "interleave", lanes.interleave, [shape], "u1", 4)
    assert covered(step.slices[1] for step in steps) == prod(script.buffers[script.result].shape)


@pytest.mark.parametrize(("m", "n", "k"), [(HUGE, 1, 1), (1, 2, HUGE), (20_000, 9000, 9000)])
def test_products_are_cut_into_short_dispatches(rig, m, n, k):
    _, steps = written(rig, "matmul", matrices.matmul, [(m, k), (k, n)], "f4", None)
    own = [step for step in steps if step.slices[0].slot == 0]
    work = [prod(step.values[:3]) * step.threads[2] for step in own]
    assert sum(work) == m * n * k and max(work) <= 1 << 35

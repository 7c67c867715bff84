"""Matmul's scripts for a discrete GPU, run by a model of the kernels in numpy.

A software driver takes other rules of the table, and forgives an access outside a binding.
"""

import dataclasses

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from gpuq.device.info import CooperativeMatrix
from gpuq.ops import tilings
from gpuq.ops.matrices import matmul
from gpuq.ops.script import KINDS, Form, Script

KIND_CODES = {number: code for code, number in KINDS.items()}
GROUPS = (40, 30, 5)
RANGE = 64 << 10


@pytest.fixture
def info(rig):
    limits = dataclasses.replace(
        rig.info.limits,
        max_storage_range=RANGE,
        max_groups=GROUPS,
        max_shared_bytes=48 << 10,
        max_local_threads=1024,
        max_local_size=(1024, 1024, 64),
    )
    types = {"a": "float16", "b": "float16", "c": "float32", "result": "float32"}
    form = CooperativeMatrix(m=16, n=16, k=16, **types, saturating=False, scope="subgroup")
    return dataclasses.replace(
        rig.info,
        kind="discrete",
        limits=limits,
        features=(*rig.info.features, *tilings._COOPERATIVE_FEATURES),
        subgroups=dataclasses.replace(rig.info.subgroups, sizes=(32,), most_per_workgroup=32),
        cooperative_matrices=(form,),
    )


def matrices(binding, dtype, shape, place, width):
    """Having checked that they lie inside the binding, with rows of whole vectors of `width`."""
    items, (start, layer, row) = binding.view(dtype), place
    assert start + (shape[0] - 1) * layer + (shape[1] - 1) * row + shape[2] <= items.size
    assert not any(term % width for term in (*place, shape[2]))
    return as_strided(items[start:], shape, np.array([layer, row, 1]) * items.itemsize)


def multiply(kernel, constants, bindings, values, threads):
    (m, n, k), places = values[:3], [values[3:6], values[6:9], values[9:]]
    grid = threads[0] // kernel.local_size[0], *threads[1:]
    assert grid[:2] == (-(-n // constants["COLUMNS"]), -(-m // constants["ROWS"]))
    assert all(groups <= most for groups, most in zip(grid, GROUPS, strict=True))
    assert not constants["C_HALVES"] or (constants["C_VECTORS"] and not constants["ADDS"])
    sums, width = kernel.name.split("_")[-1], 4
    if sums == "cooperative":
        sums, width = "float32", 8
    given, made = ("float16" if constants[name] else sums for name in ("HALVES", "C_HALVES"))
    widths = [width if constants[name] else 1 for name in ("A_VECTORS", "B_VECTORS")]
    a = matrices(bindings[0], given, (grid[2], m, k), places[0], widths[0])
    if constants.get("COLUMN"):
        b = matrices(bindings[1], given, (grid[2], 1, k), (*places[1][:2], 0), widths[1])
        b = b.swapaxes(1, 2)
    else:
        b = matrices(bindings[1], given, (grid[2], k, n), places[1], widths[1])
    c = matrices(bindings[2], made, (grid[2], m, n), places[2], 4 if constants["C_VECTORS"] else 1)
    c[...] = a.astype(sums) @ b.astype(sums) + (c if constants["ADDS"] else 0)


def run(script, *operands):
    memory = [each.reshape(-1).view(np.uint8) for each in operands]
    for shape, dtype in script.buffers[len(operands) :]:
        memory.append(np.full(np.empty(shape, dtype).nbytes, 0xFF, np.uint8))
    for action, runs, values, threads in script.steps:
        views = [memory[each.slot][each.offset :][: each.nbytes] for each in runs]
        if action == "fill":
            views[0].view(runs[0].dtype)[...] = values[0]
            continue
        assert all(0 < each.nbytes <= RANGE for each in runs)
        constants = {each.name: each.value for each in action.constants}
        if action.name == "convert":
            old, new = (
                f"{KIND_CODES[constants[end + '_KIND']]}{constants[end + '_SIZE']}"
                for end in ("FROM", "TO")
            )
            views[1].view(new)[...] = views[0].view(old).astype(new)
        else:
            multiply(action, constants, views, values, threads)
    shape, dtype = script.buffers[script.result]
    return memory[script.result].view(dtype).reshape(shape)


def shapes(rng):
    lengths = rng.choice([1, 1, 2, 3, 4, 8, 16, 33, 64, 130, 264], 3)
    stack = rng.integers(1, 4, rng.integers(4))
    if rng.random() < 0.4:
        lengths = rng.permutation([*rng.choice([1, 1, 3, 8], 2), rng.choice([2048, 9001, 20_000])])
        stack = stack[:1]
    m, n, k = lengths.tolist()
    left, right = (np.where(rng.random(stack.size) < 0.4, 1, stack).tolist() for _ in "ab")
    return (*left, m, k), (*right[rng.integers(2) :], k, n)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
def test_blocks_stay_in_their_bindings_and_add_up_to_the_product(info, rng, dtype):
    for _ in range(40):
        a, b = (rng.integers(-2, 3, shape).astype(dtype) for shape in shapes(rng))
        others = tilings.contenders(info, a.dtype, a.shape[-2], b.shape[-1], a.shape[-1])
        choice = others[rng.integers(len(others))].name if rng.random() < 0.5 else None
        script = Script("matmul", info, 1 << 40)
        matmul(script, Form(a.shape, a.dtype), Form(b.shape, b.dtype), choice)
        wanted = (a.astype("f4") @ b.astype("f4")).astype(int).astype(dtype)
        np.testing.assert_array_equal(run(script, a, b), wanted, f"{a.shape} @ {b.shape} {choice}")


def test_axes_along_which_b_repeats_take_no_dispatches_of_their_own(info):
    script, dtype = Script("matmul", info, 1 << 40), np.dtype("f4")
    matmul(script, Form((4, 3, 8, 8), dtype), Form((4, 1, 8, 8), dtype), None)
    assert len(script.steps) == 1

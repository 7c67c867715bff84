import itertools

import numpy as np
import pytest

import gpuq
from gpuq import ops

SHAPES = [(0, 5), (3, 0), (1,), (9,), (8, 1), (5, 3), (13, 2, 7), (16, 64), (4001, 9), (9, 5003)]


def interleaved(rows, lanes):
    groups = -(-len(rows) // lanes)
    padded = np.zeros((groups * lanes, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return np.moveaxis(padded.reshape(groups, lanes, *rows.shape[1:]), 1, -1)


@pytest.mark.parametrize("rig", ["whole", "tiny"], indirect=True)
@pytest.mark.parametrize(("dtype", "lanes"), [("u1", 4), ("f2", 8), ("f4", 4), ("c16", 8)])
def test_there_and_back(rig, rng, dtype, lanes):
    for shape, offset in zip(SHAPES, itertools.cycle([0, 0, 1, 6])):
        rows = rng.integers(1, 250, shape).astype(dtype)
        wanted = interleaved(rows, lanes)
        groups = ops.interleave(rig.put(rows, offset), lanes, out=rig.out(wanted, offset))
        rig.check(groups, wanted)
        rig.check(ops.deinterleave(groups, out=rig.out(rows, offset)), rows)


def test_the_layout(rig):
    groups = ops.interleave(rig.put(np.arange(1, 11, dtype="f4").reshape(5, 2)), 4)
    assert rig.get(groups).tolist() == [[[1, 3, 5, 7], [2, 4, 6, 8]], [[9, 0, 0, 0], [10, 0, 0, 0]]]
    assert rig.get(ops.deinterleave(groups, 5)).tolist() == [
        [1, 2],
        [3, 4],
        [5, 6],
        [7, 8],
        [9, 10],
    ]
    assert rig.get(ops.deinterleave(groups))[4:].tolist() == [[9, 10], [0, 0], [0, 0], [0, 0]]


def test_in_place(rig):
    rows = np.arange(8 * 3000, dtype="f4").reshape(8, 3000)
    memory = rig.put(rows)
    rig.check(ops.interleave(memory, 4, out=memory.reshape(2, 3000, 4)), interleaved(rows, 4))


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "argument", "message"),
    [
        (ops.interleave, (4, 4), "f4", 3, "lanes=3 must be 4 or 8"),
        (ops.interleave, (4, 4), "f4", 4.0, "lanes is the float 4.0, but must be an int"),
        (ops.interleave, (), "f4", 4, "must have rows"),
        (ops.deinterleave, (4,), "f4", None, r"shape \(4,\), but must have"),
        (ops.deinterleave, (2, 5), "f4", None, "4 or 8 lanes"),
        (ops.deinterleave, (2, 3, 4), "f4", 4, "from 5 to 8"),
        (ops.deinterleave, (2, 3, 4), "f4", 9, "from 5 to 8"),
        (ops.deinterleave, (0, 3, 4), "f4", -1, "from 0 to 0"),
    ],
)
def test_refusals(rig, op, shape, dtype, argument, message):
    with pytest.raises(gpuq.ArgumentError, match=message):
        op(gpuq.empty(shape, dtype, device=rig.device), argument)

"""Each op beside numpy's, over random shapes, strides, axes and types."""

import operator

import numpy as np
import pytest
from support.layouts import (
    BFLOAT16,
    NUMBERS,
    SCALE,
    any_bits,
    is_float,
    pick,
    small_numbers,
    some_shape,
    widened,
)

from gpuq import ops

pytestmark = [
    pytest.mark.parametrize("rig", ["whole", "tiny"], indirect=True),
    pytest.mark.parametrize("seed", range(SCALE)),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
OPERATORS = [
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod,
    operator.pow,
]  # fmt: skip


@pytest.fixture
def rng(seed, rig):
    return np.random.default_rng([seed, len(rig.info.features) % 2])


def agrees(rig, rng, op, arrays, wanted, exact=True, **options):
    """Half of the time it goes to an `out`, which is scattered too."""
    wanted = np.asarray(wanted)
    views = [rig.scatter(each, rng) for each in arrays]
    out = rig.scatter(np.ones_like(wanted), rng) if rng.random() < 0.5 else None
    result = op(*views, out=out, **options)
    assert out is None or result is out
    same(rig.get(result), wanted, exact, f"{op.__name__} of {views}, {options}, out={out}")


def same(got, wanted, exact, what):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
    if exact or not is_float(wanted.dtype):
        np.testing.assert_array_equal(widened(got), widened(wanted), what)
    else:
        tolerance = {2: 2**-7, 4: 2e-6, 8: 1e-14}[wanted.itemsize]
        np.testing.assert_allclose(widened(got), widened(wanted), tolerance, err_msg=what)


def some_axis(rng, shape):
    return None if not shape or rng.random() < 0.25 else int(rng.integers(-len(shape), len(shape)))


def some_axes(rng, shape):
    if rng.random() < 0.7:
        return some_axis(rng, shape)
    return tuple(np.flatnonzero(rng.random(len(shape)) < 0.6).tolist())


def long_shape(rng):
    """With one axis that takes several workgroups."""
    shape = list(some_shape(rng, 0, 2, 6, (1, 2, 3)))
    shape.insert(rng.integers(len(shape) + 1), pick(rng, [1024, 1025, 2049, 9001, 20_000]))
    return tuple(shape)


def shapes(rng, count):
    return [long_shape(rng) if turn % 3 == 0 else some_shape(rng) for turn in range(count)]


def types(rng):
    return [NUMBERS[each] for each in rng.permutation(len(NUMBERS))]


def test_sums_and_means(rig, rng):
    for dtype, shape in zip(types(rng), shapes(rng, 13), strict=True):
        x, axis, keep = small_numbers(rng, shape, dtype), some_axes(rng, shape), rng.random() < 0.3
        if dtype.kind in "iu":
            x = any_bits(rng, shape, dtype)
        exact = x.astype("f8").sum(axis, keepdims=keep)
        if rig.computes(dtype) or not is_float(dtype):
            wanted = exact.astype(dtype) if is_float(dtype) else x.sum(axis, keepdims=keep)
            agrees(rig, rng, ops.sum, [x], wanted, axis=axis, keepdims=keep)
        if rig.computes(dtype):
            x = x >> 24 if dtype.kind in "iu" and dtype.itemsize == 8 else x
            real = dtype if is_float(dtype) else "f8" if dtype.itemsize == 8 else "f4"
            wanted = x.astype("f8").mean(axis, keepdims=keep).astype(real)
            agrees(rig, rng, ops.mean, [x], wanted, exact=False, axis=axis, keepdims=keep)


def test_extremes_and_their_positions(rig, rng):
    for dtype, shape in zip(types(rng), shapes(rng, 13), strict=True):
        x = any_bits(rng, tuple(n or 2 for n in shape), dtype)
        for name in pick(rng, ["min", "max"]), pick(rng, ["argmin", "argmax"]):
            axis = some_axis(rng, shape) if "arg" in name else some_axes(rng, shape)
            options = {"axis": axis, "keepdims": rng.random() < 0.3}
            wanted = getattr(np, name)(widened(x), **options)
            wanted = wanted if "arg" in name else wanted.astype(dtype)
            agrees(rig, rng, getattr(ops, name), [x], wanted, **options)


def test_running_sums(rig, rng):
    for dtype, shape in zip(types(rng), shapes(rng, 13), strict=True):
        axis = some_axis(rng, shape)
        if not is_float(dtype):
            x = any_bits(rng, shape, dtype)
            agrees(rig, rng, ops.cumsum, [x], x.cumsum(axis), axis=axis)
        elif rig.computes(dtype):
            x = small_numbers(rng, shape, dtype)
            agrees(rig, rng, ops.cumsum, [x], x.astype("f8").cumsum(axis).astype(dtype), axis=axis)


def test_sorts_are_stable(rig, rng):
    for dtype, shape in zip(types(rng), shapes(rng, 13), strict=True):
        x = any_bits(rng, shape, dtype)
        axis = int(np.argmax(shape)) if shape and rng.random() < 0.7 else some_axis(rng, shape)
        order = np.argsort(widened(x), axis, kind="stable")
        if rng.random() < 0.5:
            agrees(rig, rng, ops.argsort, [x], order, axis=axis)
        else:  # to the bit, so that -0.0 and 0.0 must keep their order, and each NaN too
            got = rig.get(ops.sort(rig.scatter(x, rng), axis))
            assert got.shape == order.shape
            assert got.tobytes() == np.take_along_axis(x, order, axis).tobytes(), (dtype, shape)


def test_take(rig, rng):
    odd = [np.dtype("c8"), np.dtype("S3"), np.dtype("u2, u1")]
    for dtype, shape in zip(types(rng)[:9] + odd, shapes(rng, 12), strict=True):
        x = any_bits(rng, tuple(n or 2 for n in shape), dtype)
        axis, kind = some_axis(rng, shape), pick(rng, NUMBERS[1:9])
        length = min(x.size if axis is None else x.shape[axis], np.iinfo(kind).max)
        picks = rng.integers(-length * (kind.kind == "i"), length, some_shape(rng, 0, 2, 20))
        picks = np.asarray(picks).astype(kind)
        wanted = np.asarray(np.take(x, picks.astype(int), axis), dtype)
        got = rig.get(ops.take(rig.scatter(x, rng), rig.scatter(picks, rng), axis))
        assert (got.dtype, got.shape, got.tobytes()) == (dtype, wanted.shape, wanted.tobytes())


def test_conversions(rig, rng):
    for old, new in zip(types(rng), types(rng), strict=True):
        x = abs(small_numbers(rng, pick(rng, shapes(rng, 3)), old, 100))
        agrees(rig, rng, ops.astype, [np.asarray(x)], x.astype(new), dtype=new)


def test_products(rig, rng):
    for dtype in map(np.dtype, ["f4"] * 5 + ["f2"] * 5 + [BFLOAT16, "i4", "i1", "f8"]):
        m, n, k = (pick(rng, [1, 1, 3, 8, 16, 40, 67]) for _ in range(3))
        stack = some_shape(rng, 0, 3, 8, (1, 2, 3))
        left, right = (tuple(pick(rng, [1, each, each]) for each in stack) for _ in "ab")
        a = small_numbers(rng, pick(rng, [(*left, m, k)] * 4 + [(k,)]), dtype, 2)
        b = small_numbers(rng, pick(rng, [(*right, k, n)] * 3 + [(k, n), (k,)]), dtype, 2)
        if rig.computes(dtype):
            wanted = np.asarray(a.astype("i8") @ b.astype("i8")).astype(dtype)
            agrees(rig, rng, ops.matmul, [a, b], wanted)


def operator_type(op, a, b):
    """numpy's, but for float32 from narrow integers, and with bfloat16 as a twin of float16."""
    given = [each.dtype for each in (a, b) if isinstance(each, np.ndarray)]
    twins = [np.ones(1, "f2") if getattr(x, "dtype", 0) == BFLOAT16 else x for x in (a, b)]
    dtype = np.asarray(
        op(*[np.ones(1, x.dtype) if hasattr(x, "dtype") else x for x in twins])
    ).dtype
    divides = op is operator.truediv or float in (type(a), type(b))
    if divides and not any(map(is_float, given)):
        return np.dtype("f8" if any(each.itemsize == 8 for each in given) else "f4")
    if dtype == "f2" and BFLOAT16 in given:
        return np.dtype("f4") if np.dtype("f2") in given else BFLOAT16
    return dtype


def test_operators(rig, rng):
    for turn in range(28):
        op, shape = OPERATORS[turn % 7], pick(rng, shapes(rng, 4))
        left = pick(rng, NUMBERS)
        right = pick(rng, [left, pick(rng, NUMBERS)])
        other = tuple(pick(rng, [1, n, n]) for n in shape)[rng.integers(len(shape) + 1) :]
        operands = [small_numbers(rng, shape, left, 9), small_numbers(rng, other, right, 3)]
        if rng.random() < 0.35:
            operands[1] = pick(rng, [0, 2, 3, 0.5, 2.0, 1.25, True])
        operands = operands[:: pick(rng, [1, -1])]
        if op is operator.pow and isinstance(operands[1], np.ndarray):
            operands[1] = np.asarray(abs(operands[1]))
        if op is operator.sub and all(np.asarray(each).dtype == bool for each in operands):
            continue
        dtype = operator_type(op, *operands)
        if not all(rig.computes(getattr(each, "dtype", dtype)) for each in (*operands, dtype)):
            continue
        wanted = np.asarray(op(*[widened(np.asarray(x).astype(dtype)) for x in operands]))
        views = [rig.scatter(x, rng) if isinstance(x, np.ndarray) else x for x in operands]
        got = rig.get(op(*views))
        same(got, wanted.astype(dtype), op is not operator.pow, f"{op.__name__} of {views}")

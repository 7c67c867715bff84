import itertools

import ml_dtypes
import numpy as np
import pytest

import gpuq
from gpuq import ops

TYPES = [np.dtype(code) for code in "?bBhHiIqQefd"]
FLOATS = ["float16", "float32", "float64"]
SIZES = [1, 2, 7, 19, 4096, 16_385, 150_003]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_sums_are_exact_where_numpys_are(rig, rng, dtype):
    if dtype == np.float64 and not rig.computes(dtype):
        pytest.skip("the device lacks float64")
    for size, offset in zip(SIZES, itertools.cycle([0, 0, 3])):
        if dtype.kind in "fb":
            values = rng.integers(-3, 4, size).astype(dtype)
        else:
            values = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
        wanted = values.sum(dtype=np.float64).astype(dtype) if dtype.kind == "f" else values.sum()
        rig.check(ops.sum(rig.put(values, offset)), wanted)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
def test_sums_of_extremes_do_not_overflow(rig, dtype):
    for extreme in np.iinfo(dtype).min, np.iinfo(dtype).max:
        values = np.full(140_000, extreme, dtype)
        rig.check(ops.sum(rig.put(values)), values.sum())


@pytest.mark.parametrize("rig", ["tiny"], indirect=True)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_extremes_need_no_optional_feature(rig, rng, dtype):
    for size, offset in zip(SIZES, itertools.cycle([0, 5])):
        values = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
        if dtype.kind == "b":
            values = values.view(np.uint8) > 127
        elif dtype.kind == "f":
            values[np.isnan(values)] = 1
        source = rig.put(values, offset)
        rig.check(ops.min(source), values.min())
        rig.check(ops.max(source), values.max())


@pytest.mark.parametrize("rig", ["tiny"], indirect=True)
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_sums_past_the_limits(rig, rng, dtype):
    values = rng.integers(0, 8, 400_001).astype(dtype)
    rig.check(ops.sum(rig.put(values)), values.sum())


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", ml_dtypes.bfloat16])
def test_long_rows_of_narrow_elements(rig, rng, dtype):
    """They are loaded by words, but for the last few."""
    values = rng.integers(-2 if dtype != "u2" else 0, 3, (2, 40_004)).astype(dtype)
    for length, peak in (40_004, 39_999), (40_003, 40_002):
        values[1, peak] = peak % 100
        source, wide = rig.put(values)[:, :length], values[:, :length].astype("f8")
        total = ops.sum(source, 1)
        rig.check(total, wide.sum(1).astype(total.dtype))
        rig.check(ops.min(source, 1), wide.min(1).astype(dtype))
        rig.check(ops.argmax(source, 1), wide.argmax(1))
        values[1, peak] = 0


def test_three_passes(rig, rng, monkeypatch):
    monkeypatch.setattr("gpuq.ops.folds._FOLD_DEPTH", 2)
    values = rng.integers(-1000, 1000, 300_000)
    rig.check(ops.sum(rig.put(values)), values.sum())


@pytest.mark.parametrize("rig", ["tiny"], indirect=True)
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_propagate(rig, dtype):
    least_nan = (np.array([np.inf], dtype).view(f"u{np.dtype(dtype).itemsize}") + 1).view(dtype)[0]
    for special, at in (np.nan, 0), (-np.nan, -1), (least_nan, 777), (np.inf, 9), (-np.inf, -2):
        values = np.zeros(40_003, dtype)
        values[[5, 6]] = -2, 3
        values[at] = special
        source = rig.put(values)
        for op in ["min", "max"] + ["sum"] * rig.computes(dtype):
            with np.errstate(invalid="ignore"):
                rig.check(getattr(ops, op)(source), getattr(np, op)(values))


@pytest.mark.parametrize("rig", ["tiny"], indirect=True)
@pytest.mark.parametrize("dtype", FLOATS)
def test_extremes_keep_their_sign_and_subnormals(rig, dtype):
    values = np.finfo(dtype).smallest_subnormal * np.array([3, 1, 2], dtype)
    rig.check(ops.min(rig.put(values)), values[1])
    rig.check(ops.max(rig.put(-values)), -values[1])


def test_float_sums_are_as_good_as_pairwise_ones(rig):
    values = np.full(4_000_000, 0.1, np.float32)
    exact = values.sum(dtype=np.float64)
    assert abs(rig.get(ops.sum(rig.put(values))) - exact) < 5e-7 * exact
    rig.check(ops.sum(rig.put(np.ones(10_000, np.float16))), np.float16(10_000))
    rig.check(ops.sum(rig.put(np.ones(70_000, np.float16))), np.float16(np.inf))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4"])
def test_nothing_sums_to_zero_and_has_no_extreme(rig, dtype):
    values = np.empty((3, 0), dtype)
    rig.check(ops.sum(rig.put(values), out=rig.out(values.sum(), 2)), values.sum())
    for op in ops.min, ops.max:
        with pytest.raises(gpuq.ArgumentError, match=r"shape \(3, 0\), and no elements"):
            op(rig.put(values))


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4"])
def test_out_is_any_one_element_even_of_the_source(rig, dtype):
    values = np.array([5, 1, 9, 4, 2], dtype)
    source = rig.put(values)
    ops.max(source, out=source[1])
    ops.min(source[:4], out=source[4:])
    rig.check(source, np.array([5, 9, 9, 4, 4], dtype))

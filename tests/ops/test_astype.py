import itertools

import ml_dtypes  # noqa: F401  it gives numpy the name bfloat16
import numpy as np
import pytest

from gpuq import ops

TYPES = [np.dtype(code) for code in "?bBhHiIqQefd"]


def awkward(dtype, rng):
    """Random bits, and the values around every power of two, where roundings tie and carry."""
    bits = rng.integers(0, 256, 8000, np.uint8).view(dtype)
    if dtype.kind == "b":
        return bits.view(np.uint8) % 2 == 1
    if dtype.kind == "f":
        powers = 2.0 ** np.r_[-1074, -1023, -1022, -151:-124, -27:67, 127, 128, 1023]
        halves = 2.0 ** -np.r_[11, 24]  # of the last digit of float16 and float32
        steps = np.r_[0, 0.5, halves, 3 * halves, 1 - halves, 1 - 2 * halves]
        with np.errstate(all="ignore"):
            near = np.r_[np.outer(powers, 1 + steps).flat, 0, np.inf, np.nan].astype(dtype)
            near = np.r_[near, np.nextafter(near, near * 2), np.nextafter(near, dtype.type(0))]
        return np.r_[bits, near, -near]
    ties = [
        (1 << top) + (odd << max(top - digits, 0)) + step
        for top in range(8 * dtype.itemsize)
        for digits in (11, 24, 53)
        for odd in (0, 1, 3)
        for step in (-1, 0, 1)
    ]
    near = np.array([each % (1 << 64) for each in ties], np.uint64).astype(dtype)
    return np.r_[bits, near, ~near, ~near + dtype.type(1)]


def expected(values, dtype):
    """numpy's result, and ours where numpy's is undefined."""
    with np.errstate(all="ignore"):
        if values.dtype.kind != "f" or dtype.kind not in "iu":
            return values.astype(dtype)
        limits = np.iinfo(dtype)
        wide = np.clip(np.nan_to_num(values.astype(np.float64)), -1e30, 1e30)
    return np.array([min(max(int(each), limits.min), limits.max) for each in wide], dtype)


@pytest.mark.parametrize("rig", ["tiny"], indirect=True)
@pytest.mark.parametrize("old", TYPES, ids=str)
def test_every_pair_of_types_agrees_with_numpy_with_no_optional_feature(rig, rng, old):
    values = awkward(old, rng)
    source = rig.put(values)
    for new, result in [(new, ops.astype(source, new)) for new in TYPES]:
        wanted, got = expected(values, new), rig.get(result)
        np.testing.assert_array_equal(got, wanted, strict=True)
        if new.kind == "f":
            assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("rig", ["whole"], indirect=True)
@pytest.mark.parametrize("old", ["float16", "bfloat16", "float32"])
def test_a_strided_view_keeps_its_subnormals(rig, old):
    size = np.dtype(old).itemsize
    values = np.array([0, 1, 77, 1 << 8 * size - 1, (1 << 8 * size - 1) + 64], f"u{size}").view(old)
    source = rig.put(values)[::-1]
    for new in "bool", "float16", "bfloat16", "float32":
        got, wanted = rig.get(ops.astype(source, new)), values[::-1].astype("f4").astype(new)
        assert got.tobytes() == wanted.tobytes(), new


def test_every_float16_and_every_tie_between_two(rig):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        floats = halves.astype(np.float32)
        ties = (floats[1:] + floats[:-1]) / 2
        near = np.r_[floats, ties, np.nextafter(ties, ties * 2), np.nextafter(ties, ties * 0)]
        rounded = near.astype(np.float16)
    rig.check(ops.astype(rig.put(halves), "float32"), floats)
    rig.check(ops.astype(rig.put(near), "float16"), rounded)


def test_any_byte_but_zero_is_true(rig):
    flags = rig.put(np.array([0, 1, 2, 128, 255], np.uint8)).view(bool)
    rig.check(ops.astype(flags, "float32"), np.array([0, 1, 1, 1, 1], np.float32))


@pytest.mark.parametrize("rig", ["whole", "tiny"], indirect=True)
@pytest.mark.parametrize(("old", "new"), [("f4", "f2"), ("u1", "f8"), ("i8", "i1"), ("i2", "u1")])
def test_any_size_at_any_offset(rig, rng, old, new):
    sizes = [0, 1, 3, 6, 17, 1024, 4099, 70_001, 70_000, 300_003]
    for size, offsets in zip(sizes, itertools.cycle([(0, 0), (1, 3), (8, 0)])):
        values = rng.integers(0, 120, size).astype(old)
        out = rig.out(values.astype(new), offsets[1])
        assert ops.astype(rig.put(values, offsets[0]), new, out=out) is out
        rig.check(out, values.astype(new))


@pytest.mark.parametrize("shape", [(), (2, 0, 3), (3, 5)])
def test_the_shape_stays_and_the_same_type_gives_a_copy(rig, shape):
    values = np.full(shape, 3, np.float32)
    source = rig.put(values)
    rig.check(ops.astype(source, "float16"), values.astype(np.float16))
    same = ops.astype(source, "float32")
    ops.astype(rig.put(values * 0), "float32", out=source)
    rig.check(same, values)


def test_out_may_overlap_the_source(rig):
    values = np.arange(20_000, dtype=np.int16)
    memory = rig.put(np.r_[values, values])
    rig.check(ops.astype(memory[:20_000], "f4", out=memory.view("f4")), values.astype("f4"))

"""Types whose kind and size are those of another: right values, or a refusal."""

import ml_dtypes
import numpy as np
import pytest

import gpuq
from gpuq import ArgumentError, ops
from gpuq.tuning.compare import gap

pytestmark = pytest.mark.usefixtures("gpu")

EXTENSIONS = [
    np.dtype(each)
    for each in vars(ml_dtypes).values()
    if isinstance(each, type) and issubclass(each, np.generic)
]
WIDE = [np.dtype(np.longdouble)] * (np.dtype(np.longdouble).itemsize > 8)
UNUSUAL = [*EXTENSIONS, *WIDE, np.dtype("m8[s]"), np.dtype("M8[s]")]
E5M2 = ml_dtypes.float8_e5m2


def get(buffer):
    return gpuq.download(buffer).result(60)


def some(dtype, *shape):
    """Bytes that differ, and that every one of these types can hold."""
    count = np.prod(shape) * dtype.itemsize
    return np.random.default_rng(0).integers(0, 2, count, "u1").view(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", [x for x in UNUSUAL if x != ml_dtypes.bfloat16], ids=str)
def test_whatever_would_read_them_as_another_type_refuses(dtype):
    b, floats = gpuq.asarray(some(dtype, 4)), gpuq.zeros(4)
    for call in (
        lambda: ops.astype(b, "float32"),
        lambda: ops.astype(floats, dtype),
        lambda: ops.sum(b),
        lambda: ops.min(b),
        lambda: ops.cumsum(b),
        lambda: ops.sort(b),
        lambda: ops.take(floats, b),
        lambda: floats + b,
        lambda: b * 2,
        lambda: ops.max(b),
        lambda: ops.matmul(b, floats),
        lambda: ops.matmul(floats, b),
        lambda: ops.matmul(b, b),
        lambda: gpuq.Image((2, 2), dtype),
    ):
        with pytest.raises(ArgumentError) as refusal:
            call()
        assert str(dtype) in str(refusal.value)
    for other in [*UNUSUAL, np.dtype(f"V{dtype.itemsize}")]:
        if other.name != dtype.name:
            with pytest.raises(ArgumentError, match="but out is"):
                gpuq.upload(some(other, 4), out=b)


@pytest.mark.parametrize("dtype", [*EXTENSIONS, np.dtype("m8[s]")], ids=str)
def test_whatever_only_moves_them_works(dtype):
    array = some(dtype, 8, 6)
    b = gpuq.asarray(array.T)
    moved = ops.deinterleave(ops.interleave(b, 4), 6)
    assert moved.dtype == dtype and get(moved).tobytes() == array.T.tobytes()
    assert get(ops.sum(b.view("u1"))) == array.view("u1").sum()


def test_float8_e5m2_converts_to_itself():
    assert get(ops.astype(gpuq.asarray([-3, 0.5], E5M2), E5M2)).tolist() == [-3, 0.5]


@pytest.mark.parametrize("alias", [np.longlong, np.ulonglong, np.intc, np.uintp])
def test_an_alias_is_the_type_that_it_equals(alias):
    b = gpuq.asarray(np.array([5, 1, 7], alias))
    gpuq.upload(np.array([3, 1, 2], b.dtype.name), out=b)
    assert (get(ops.sum(b)), get(ops.max(b))) == (6, 3)
    assert get(ops.astype(ops.astype(b, "float32"), alias)).tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (E5M2, 1e9),
        (E5M2, -(10**30)),
        (ml_dtypes.float8_e4m3fn, 1e9),
        (ml_dtypes.int4, 8),
        ("m8[s]", np.timedelta64(1500, "ms")),
        ("M8[D]", np.datetime64("2020-01-01T12")),
    ],
)
def test_fill_refuses_a_value_that_the_type_would_change(dtype, value):
    with pytest.raises(ArgumentError, match="which is not one"):
        gpuq.fill(gpuq.empty(4, dtype), value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (E5M2, 0.1),
        (E5M2, -np.inf),
        (E5M2, np.nan),
        (ml_dtypes.bfloat16, 1.5),
        (ml_dtypes.int4, -8),
        ("float32", E5M2(-3)),
        ("m8[s]", np.timedelta64(2000, "ms")),
        ("m8[s]", np.timedelta64("NaT", "ms")),
        ("M8[s]", "2020-01-01"),
    ],
)
def test_fill_stores_what_numpy_would(dtype, value):
    b = gpuq.empty(4, dtype)
    gpuq.fill(b, value)
    assert get(b).tobytes() == np.full(4, value, dtype).tobytes()


@pytest.mark.parametrize("dtype", [E5M2, ml_dtypes.bfloat16, *WIDE], ids=str)
def test_tuning_compares_them_exactly(dtype):
    expected = np.array([np.nan, 0.0, 1.0], dtype)
    assert gap("x", expected, np.array([np.nan, -0.0, 1.0], dtype)).size == 0
    found = gap("x", expected, np.array([np.nan, 0.0, 1.25], dtype))
    assert found.size == np.inf and "element 2" in found.where

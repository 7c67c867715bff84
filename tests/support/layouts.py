"""Random shapes, strides and numbers, for comparing views and ops with numpy."""

import os

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NUMBERS = [*map(np.dtype, "?bBhHiIqQefd"), BFLOAT16]
SCALE = int(os.environ.get("GPUQ_TEST_SCALE", "1"))


def pick(rng, items):
    return items[rng.integers(len(items))]


def is_float(dtype):
    return dtype.kind == "f" or dtype == BFLOAT16


def some_shape(rng, least=0, most=4, size=6000, lengths=(0, 1, 1, 2, 3, 5, 8, 17, 33, 70, 300)):
    while True:
        shape = tuple(pick(rng, lengths) for _ in range(rng.integers(least, most + 1)))
        if np.prod(shape) <= size and (0 not in shape or rng.random() < 0.3):
            return shape


def small_numbers(rng, shape, dtype, most=4):
    """Whole numbers, so that every order of summing them gives the same."""
    least = 0 if dtype.kind in "ub" else -most
    return np.asarray(rng.integers(least, 2 if dtype.kind == "b" else most + 1, shape)).astype(
        dtype
    )


def any_bits(rng, shape, dtype):
    """With many repeats, and of floats, both zeros, both infinities and NaN."""
    if dtype.kind == "b":
        return small_numbers(rng, shape, dtype)
    pool = rng.integers(0, 256, 200 * dtype.itemsize, np.uint8).view(dtype)
    if is_float(dtype):
        pool[:12] = np.array([0.0, -0.0, np.inf, -np.inf] * 3).astype(dtype)
        pool[12:] = pool[12:] if rng.random() < 0.3 else np.nan_to_num(widened(pool[12:]))
    return np.asarray(pool[rng.integers(0, pick(rng, [3, 200, 200]), shape)])


def widened(array):
    """numpy sorts and compares bfloat16 in ways of its own."""
    return array.astype("f4") if array.dtype == BFLOAT16 else array


def scattered(array, rng):
    """A larger array, and a function that gives the view of it, or of its like, that is `array`."""
    order = rng.permutation(array.ndim) if rng.random() < 0.6 else np.arange(array.ndim)
    shape, key = [], []
    for length in (array.shape[axis] for axis in order):
        step, before, after = (pick(rng, each) for each in ([1, 1, 1, 2, -1, -3], *[[0, 0, 1]] * 2))
        used = range(before, before + length * abs(step), abs(step))
        shape.append(before + length * abs(step) + after)
        key.append((slice(used.start, used.stop, abs(step)), slice(None, None, np.sign(step))))
    crop, flip = ((*[each[half] for each in key], ...) for half in range(2))

    def place(whole):
        return whole[crop][flip].transpose(*np.argsort(order).tolist())

    count = int(np.prod(shape)) * array.itemsize
    whole = np.full(count, 1 if array.dtype.kind == "b" else 0xFF, np.uint8)
    whole = whole.view(array.dtype).reshape(shape)
    place(whole)[...] = array
    return whole, place


def some_index(rng, shape):
    """Any basic index."""
    key = []
    for length in shape:
        ends = [pick(rng, [None, None, int(rng.integers(-length - 2, length + 3))]) for _ in "ab"]
        if length and rng.random() < 0.25:
            key.append(int(rng.integers(-length, length)))
        else:
            key.append(slice(*ends, pick(rng, [None, None, 1, 2, -1, -2, 5])))
    start = rng.integers(len(key) + 1)
    key[start : rng.integers(start, len(key) + 1)] = [...]
    for _ in range(pick(rng, [0, 0, 1, 2])):
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)

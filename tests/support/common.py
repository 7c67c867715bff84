"""Kernels and shorthands for the tests of the public interface."""

import contextlib
import functools

import numpy as np
import pytest

import gpuq
from support import kernel

# Seconds after which a wait that should end at once is taken for a hang.
PATIENCE = 30

# Counts of 4-byte elements that take each of an array's three ways to a kernel: worked on where it
# is staged, staged and then copied, and carried by threads.
DIRECT, STAGED, LARGE = 600, 30_000, 90_000
each_path = pytest.mark.parametrize("n", [DIRECT, STAGED, LARGE], ids=["direct", "staged", "large"])


@functools.cache
def shader(text, name="kernel"):
    return gpuq.Kernel(f"#version 450\n{text}", name=name)


def assign(x, y, **keywords):
    """Set y to x + 1, reading only x and writing only y."""
    add = kernel("y[i] = x[i] + 1u;", buffers="uint x, uint y", name="assign")
    return gpuq.dispatch(add, x, y, y.size, threads=y.size, **keywords)


def saxpy():
    return kernel(
        "y[i] += a * x[i];", buffers="float x, float y", push="float a, uint n", name="saxpy"
    )


def ramp(n):
    return np.arange(n, dtype="u4")


def read(buffer):
    return gpuq.download(buffer).result(PATIENCE)


def same(actual, expected):
    """Assert equal values, shapes and dtypes."""
    actual = read(actual) if isinstance(actual, gpuq.Buffer) else actual
    np.testing.assert_array_equal(actual, expected, strict=True)


@contextlib.contextmanager
def refused(*words, error=gpuq.ArgumentError):
    """The block raises at once, says each of `words`, and queues nothing."""
    before = gpuq.stats().jobs
    with pytest.raises(error) as caught:
        yield
    assert [word for word in words if word not in str(caught.value)] == [], caught.value
    assert gpuq.stats().jobs == before

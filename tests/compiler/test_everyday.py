"""The nine kernels that the benchmarks time, against numpy."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import gpuq

_spec = importlib.util.spec_from_file_location(
    "everyday", Path(__file__).parents[2] / "benchmarks/jit/kernels.py"
)
everyday = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(everyday)


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("name", everyday.NAMES)
def test_it_agrees_with_numpy(device, name, checked):
    kernel, args, threads, expected = everyday.work(name, 75)
    kernel = gpuq.jit(kernel.__wrapped__, local_size=kernel.local_size, checked=checked)
    gpuq.dispatch(kernel, *args, threads=threads).result()
    out = [each for each in args if isinstance(each, np.ndarray)][-1]
    assert everyday.agrees(name, out, expected())

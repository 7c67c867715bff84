"""The frozen kernels, and the device and the calls that the frozen tuning results are for."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np

import gpuq

FROZEN = Path(__file__).with_name("frozen")


def unpickled(name, protocol=5):
    return pickle.loads((FROZEN / f"kernels/{name}.{protocol}.pickle").read_bytes())


def assert_computes(kernel, scale):
    x, y = np.arange(100, dtype="u4"), np.zeros(100, "u4")
    gpuq.dispatch(kernel, x, y, add=7, n=x.size, threads=x.size).result(60)
    np.testing.assert_array_equal(y, 2 * (x * scale + 5) + 7)


def tuned_device(info):
    """Any device, with the identity in the results' file names, and all that decides candidates."""
    limits = dataclasses.replace(
        info.limits, max_local_threads=128, max_local_size=(128, 128, 64), max_shared_bytes=16 << 10
    )
    return dataclasses.replace(
        info,
        name="Frozen GPU",
        kind="software",
        vendor_id=0x1234,
        device_id=0x5678,
        driver_name="frozen",
        driver_version="1.2.3",
        limits=limits,
        subgroups=dataclasses.replace(info.subgroups, size=8),
    )


def tune(name, **lists):
    """The kernel comes from a pickle, since the key has its SPIR-V, in which compilers differ."""
    x = np.arange(50_000, dtype="u4")
    return gpuq.tune(unpickled(name), [x, np.zeros_like(x), 7, x.size], threads=x.size, **lists)


def tune_matmul():
    return gpuq.ops.tune_matmul(gpuq.empty((2, 600)), gpuq.empty(600))


TUNINGS = {
    "guessed": lambda: tune("spirv"),
    "listed": lambda: tune("spirv", local_sizes=[16, 64], constants={"SPIN": [0, 1]}),
    "defined": lambda: tune("glsl", local_sizes=[32], defines={"WASTE": [0]}),
    "matmul": tune_matmul,
}

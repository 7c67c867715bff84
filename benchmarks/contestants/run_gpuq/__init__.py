"""gpuq, through its ordinary public calls with every check on."""

import numpy as np

import gpuq

from ...case import GROUP, Array, Case
from .kernels import inc


def __getattr__(name: str) -> list[Case]:
    """`CASES`, on demand: `startup` must not pay for importing every other workload."""
    if name != "CASES":
        raise AttributeError(name)
    from . import dispatch, fairness, log, replay, resources, transfer

    suites = dispatch, replay, resources, transfer, fairness, log
    return [case for suite in suites for case in suite.CASES]


def device_name() -> str:
    return gpuq.current_device().name


def first_result() -> Array:
    counters = np.zeros(GROUP, np.uint32)
    gpuq.dispatch(inc, counters, GROUP, threads=GROUP).result()
    return counters

"""gpuq, through its ordinary public calls with every check on."""

import numpy as np

import gpuq

from ...case import GROUP, Array
from . import dispatch, fairness, log, resources, transfer
from .kernels import inc

CASES = [*dispatch.CASES, *resources.CASES, *transfer.CASES, *fairness.CASES, *log.CASES]


def device_name() -> str:
    return gpuq.current_device().name


def first_result() -> Array:
    counters = np.zeros(GROUP, np.uint32)
    gpuq.dispatch(inc, counters, GROUP, threads=GROUP).result()
    return counters

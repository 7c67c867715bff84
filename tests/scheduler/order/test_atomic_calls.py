"""No other thread's job comes between the jobs of one call."""

import sys
import threading

import numpy as np
import pytest
from support import increment, kernel
from support.common import read

import gpuq
from gpuq import ops

ROUNDS = 400


def an_op():
    step, state = gpuq.asarray([[1, 1], [0, 1]], "f4"), gpuq.asarray(np.eye(2), "f4")
    return lambda: ops.matmul(step, state, out=state), state[0, 1:]


def an_op_in_a_scope():
    call, counts = an_op()

    def scoped():
        with gpuq.scope():
            call()

    return scoped, counts


def a_view_through_a_copy():
    x = gpuq.zeros(65, "u4")[1:]
    return lambda: increment(x), x


def a_large_array():
    x, ones = gpuq.zeros(64, "u4"), np.ones(70_000, "u4")
    add = kernel("y[i] += x[i];", buffers="uint x, uint y")
    return lambda: gpuq.dispatch(add, ones, x, 64, threads=64), x


def a_replay_in_stages():
    x, y = gpuq.zeros(64, "u4"), gpuq.zeros(64, "u4", device=1)
    with gpuq.record() as graph:
        gpuq.copy(x, out=y)
        increment(y)
        gpuq.copy(y, out=x)
    return graph.replay, x


@pytest.mark.parametrize(
    "kind", [an_op, an_op_in_a_scope, a_view_through_a_copy, a_large_array, a_replay_in_stages]
)
def test_two_threads_lose_no_update(gpu, kind):
    call, counts = kind()
    threads = [threading.Thread(target=lambda: [call() for _ in range(ROUNDS)]) for _ in range(2)]
    old = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        [each.start() for each in threads], [each.join() for each in threads]
    finally:
        sys.setswitchinterval(old)
    assert (read(counts) == 2 * ROUNDS).all()

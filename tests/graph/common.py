"""What the tests of graphs share."""

import gc

from support import increment, kernel
from support.common import PATIENCE

import gpuq

# A graph's cuts settle in its first replays, and only then are its commands kept.
OFTEN = 12
ADD = kernel("y[i] += x[i];", buffers="uint x, uint y", name="add")
SET = kernel("y[i] = x[i] + 1u;", buffers="uint x, uint y", name="set")


def add(x, y, **keywords):
    return gpuq.dispatch(ADD, x, y, x.size, threads=x.size, **keywords)


def counting(x, times=5):
    with gpuq.record() as graph:
        for _ in range(times):
            increment(x)
    return graph


def repeat(graph, times=OFTEN):
    for _ in range(times):
        graph.replay().result(PATIENCE)


def used():
    gpuq.synchronize().result(PATIENCE)
    gc.collect()
    gpuq.stats()  # what a graph lets go of takes one more turn
    return gpuq.stats().memory_used


def tracked(function, **options):
    """The recorded function, and a list that grows with each recording."""
    runs = []

    @gpuq.recorded(**options)
    def counted(*args, **keywords):
        runs.append(None)
        function(*args, **keywords)

    return counted, runs

"""The cost of replaying a recorded graph."""

from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter as now

import gpuq

from ... import measure
from ...case import GRAPH, GROUP, Case, Figures, verify
from ...catalog import PLAIN
from .kernels import inc

_BUFFERS = 8

Prepare = Callable[[list[gpuq.Buffer], int], Callable[[], gpuq.Job[None]]]


def _work(buffers: list[gpuq.Buffer], jobs: int) -> None:
    for job in range(jobs):
        gpuq.dispatch(inc, buffers[job % len(buffers)], GROUP, threads=GROUP)


def _graph(buffers: list[gpuq.Buffer], jobs: int) -> Callable[[], gpuq.Job[None]]:
    with gpuq.record() as graph:
        _work(buffers, jobs)
    return graph.replay


def _function(buffers: list[gpuq.Buffer], jobs: int) -> Callable[[], gpuq.Job[None]]:
    return partial(gpuq.recorded(_work), buffers, jobs)


async def replay(prepare: Prepare) -> Figures:
    x = gpuq.zeros(GROUP, "uint32")
    return await measure.replay(prepare([x], GRAPH), lambda: gpuq.download(x))


async def call(prepare: Prepare) -> Figures:
    """A caller that has awaited a long replay has slept, and finds the CPU's caches cold."""
    return {
        "call.100": await _call_time(prepare, 100, burst=1),
        "call.1000": await _call_time(prepare, 1000, burst=1),
        "call.queued": await _call_time(prepare, 1000, burst=10),
    }


async def _call_time(prepare: Prepare, jobs: int, burst: int) -> float:
    buffers = [gpuq.zeros(GROUP, "uint32") for _ in range(_BUFFERS)]
    start, times = prepare(buffers, jobs), []

    async def step() -> None:
        for _ in range(burst):
            began = now()
            job = start()
            times.append(now() - began)
        await job

    await measure.repeat(step)
    for position, buffer in enumerate(buffers):
        each = len(range(position, jobs, _BUFFERS))
        verify(await gpuq.download(buffer), each * len(times), "the counters")
    return median(times) * 1e6


CASES = [
    Case("replay", PLAIN, partial(replay, _graph)),
    Case("replay", "@recorded", partial(replay, _function)),
    Case("call", PLAIN, partial(call, _graph)),
    Case("call", "@recorded", partial(call, _function)),
]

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
    """Each replay is awaited before the next call, which so finds the CPU's caches as users do."""
    return {f"call.{jobs}": await _call_time(prepare, jobs) for jobs in (100, 1000)}


async def _call_time(prepare: Prepare, jobs: int) -> float:
    buffers = [gpuq.zeros(GROUP, "uint32") for _ in range(_BUFFERS)]
    start, times = prepare(buffers, jobs), []

    async def step() -> None:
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

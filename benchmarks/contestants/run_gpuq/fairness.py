"""How tasks fare when they compete for one GPU."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from time import perf_counter

import numpy as np

import gpuq

from ... import measure, spin
from ...case import GROUP, LARGE, QUICK, REQUEST, TASKS, WINDOW, Case, Figures, verify
from ...catalog import PLAIN, THREE_CALLS
from .dispatch import request, three_calls
from .kernels import Spinner, inc

_CROWD = 500 if QUICK else 10_000
_LENGTHS = (0.0005, 0.002)  # seconds: an equal count of each would share the GPU 20:80
_FLOOD_SECONDS = 0.1 if QUICK else 0.75


async def latency(context: Callable[[], AbstractAsyncContextManager[object]]) -> Figures:
    spinner = await Spinner.lasting(0.001)
    x = gpuq.zeros(GROUP, "uint32")

    async def flood(count: int) -> None:
        for _ in range(count):
            job = spinner.run()
        await job

    figures = await spin.latency(
        flood,
        lambda: gpuq.dispatch(inc, x, GROUP, threads=GROUP),
        lambda: gpuq.download(x),
        context,
    )
    await spinner.verify()
    return figures


async def uploads(small: measure.Request) -> Figures:
    """One task keeps two large uploads queued, while another makes a request every millisecond."""
    source, buffers = np.arange(LARGE, dtype=np.uint32), [gpuq.empty(LARGE, "u4") for _ in "ab"]
    array, times, count = await small(np.zeros(REQUEST, np.uint32)), [], 0
    await asyncio.gather(*[gpuq.upload(source, out=buffer) for buffer in buffers])
    began = perf_counter()
    end = began + 4 * WINDOW

    async def flood() -> None:
        nonlocal count
        pending = gpuq.upload(source, out=buffers[0])
        while perf_counter() < end:
            count += 1
            last, pending = pending, gpuq.upload(source, out=buffers[count % 2])
            await last
        await pending

    task = asyncio.create_task(flood())
    while not task.done():
        await asyncio.sleep(0.001)
        start = perf_counter()
        array = await small(array)
        times.append(perf_counter() - start)
    await task
    rate = (count + 1) * source.nbytes / (perf_counter() - began) / 1e9
    verify(array, len(times) + 1, "the small array")
    verify(await gpuq.download(buffers[0]), source, "the large buffer")
    middle, p99 = np.percentile(times, [50, 99]) * 1e3
    return {"uploads.median": middle, "uploads.p99": p99, "uploads.rate": rate}


async def shares() -> Figures:
    """Two tasks queue equal GPU time; count what each has had when the first is through."""
    spinners = [await Spinner.lasting(length) for length in _LENGTHS]
    queued: dict[Spinner, list[gpuq.Job[None]]] = {}

    async def flood(spinner: Spinner, count: int) -> None:
        queued[spinner] = [spinner.run() for _ in range(count)]
        await queued[spinner][-1]

    counts = [round(_FLOOD_SECONDS / length) for length in _LENGTHS]
    each = [
        await measure.timed(partial(flood, spinner, count // 4)) / (count // 4)
        for spinner, count in zip(spinners, counts, strict=True)
    ]
    tasks = [asyncio.create_task(flood(*pair)) for pair in zip(spinners, counts, strict=True)]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    short, long = (
        seconds * sum(job.done() for job in queued[spinner])
        for spinner, seconds in zip(spinners, each, strict=True)
    )
    await asyncio.gather(*tasks)
    for spinner in spinners:
        await spinner.verify()
    return {"shares": 100 * long / (short + long)}


async def crowd() -> Figures:
    few = await measure.request_rate(lambda: request, TASKS, WINDOW)
    many = await measure.request_rate(lambda: request, _CROWD, 2 * WINDOW)
    return {"crowd.few": few / 1e3, "crowd.many": many / 1e3}


CASES = [
    Case("latency", "same priority", partial(latency, nullcontext)),
    Case("latency", "high priority", partial(latency, lambda: gpuq.scope(priority="high"))),
    Case("uploads", PLAIN, partial(uploads, request)),
    Case("uploads", THREE_CALLS, partial(uploads, three_calls)),
    Case("shares", PLAIN, shares),
    Case("crowd", PLAIN, crowd),
]

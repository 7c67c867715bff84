"""What gpuq takes from the rest of the process: CPU, memory and the loop's time."""

import asyncio
import secrets
import time
from functools import partial
from statistics import median

import numpy as np

import gpuq

from ... import measure
from ...case import (
    BASE_MIB,
    CHAIN,
    GROUP,
    QUICK,
    REQUEST,
    SHADERS,
    TASKS,
    WINDOW,
    Case,
    Figures,
    resident_mib,
    verify,
)
from ...catalog import PLAIN
from .dispatch import request
from .kernels import Spinner, inc

_LONG = 0.1 if QUICK else 0.95  # seconds
_BURSTS = 100  # of CHAIN jobs each: a million
_BULKY_STEPS = 512  # as in bulky.comp


async def _busy_share(step: measure.Step) -> tuple[float, float]:
    """The percentage of a core that all threads use during `step`, and its length."""
    before = time.process_time()
    seconds = await measure.timed(step)
    return 100 * (time.process_time() - before) / seconds, seconds


async def idle() -> Figures:
    verify(await request(np.zeros(REQUEST, np.uint32)), 1, "the job before the pause")
    share, _ = await _busy_share(lambda: asyncio.sleep(2 * _LONG))
    return {"idle": share}


async def waiting() -> Figures:
    spinner = await Spinner.lasting(_LONG)
    share, seconds = await _busy_share(spinner.run)
    await spinner.verify()
    return {"waiting": share, "waiting.length": seconds}


async def _lateness(step: measure.Step) -> Figures:
    async with measure.Ticker() as ticker:
        seconds = await measure.timed(step)
    return {"lateness.length": seconds * 1e3} | ticker.figures("lateness")


async def long_kernel() -> Figures:
    spinner = await Spinner.lasting(_LONG)
    figures = await _lateness(spinner.run)
    await spinner.verify()
    return figures


async def new_pipeline() -> Figures:
    salt = secrets.randbits(31) | 1
    kernel = gpuq.Kernel.load(SHADERS / "bulky.comp", defines={"SALT": str(salt)})
    wanted = np.arange(GROUP, dtype=np.uint32)
    buffer = gpuq.asarray(wanted)
    figures = await _lateness(lambda: gpuq.dispatch(kernel, buffer, threads=GROUP))
    for _ in range(_BULKY_STEPS):
        wanted = (wanted ^ (wanted >> 7)) * np.uint32(salt) + np.uint32(1)
    verify(await gpuq.download(buffer), wanted, "the new kernel's buffer")
    return figures


async def million(await_bursts: bool) -> Figures:
    x = gpuq.zeros(GROUP, "uint32")
    resident = []
    began = time.perf_counter()
    for _ in range(_BURSTS):
        for _ in range(CHAIN):
            job = gpuq.dispatch(inc, x, GROUP, threads=GROUP)
        resident.append(resident_mib())
        if await_bursts:
            await job
    await job
    seconds = time.perf_counter() - began
    verify(await gpuq.download(x), _BURSTS * CHAIN, "the counters")
    return {
        "million": seconds / (_BURSTS * CHAIN) * 1e6,
        "million.memory": max(resident) - BASE_MIB,
        "million.growth": max(resident) - max(resident[: _BURSTS // 5]),
    }


async def more_tasks() -> Figures:
    base, tenfold = [
        1e6 / await measure.request_rate(lambda: request, tasks, WINDOW)
        for tasks in (TASKS, 10 * TASKS)
    ]
    return {"scaling.base": base, "scaling.tenfold": tenfold}


async def _cost_among(live: int) -> float:
    """Microseconds a job, when a chain's worth of jobs goes round `live` buffers."""
    pool = gpuq.empty((live, GROUP), "uint32")
    buffers = [gpuq.zeros(GROUP, "uint32") for _ in range(live)]
    laps = CHAIN // live

    async def run() -> None:
        for buffer in buffers * laps:
            gpuq.dispatch(inc, buffer, GROUP, threads=GROUP)
        await gpuq.synchronize()

    await run()
    times = await measure.repeat(run)
    for index, buffer in enumerate(buffers):
        gpuq.copy(buffer, out=pool[index])
    verify(await gpuq.download(pool), laps * (1 + len(times)), "the counters")
    return median(times) / CHAIN * 1e6


async def more_buffers() -> Figures:
    base, tenfold = await _cost_among(CHAIN // 10), await _cost_among(CHAIN)
    return {"scaling.base": base, "scaling.tenfold": tenfold}


CASES = [
    Case("million", "in bursts", partial(million, await_bursts=True), fresh=True),
    Case("million", "one await", partial(million, await_bursts=False), fresh=True),
    Case("idle", PLAIN, idle),
    Case("waiting", PLAIN, waiting),
    Case("lateness", "kernel", long_kernel),
    Case("lateness", "new pipeline", new_pipeline),
    Case("scaling", "tasks", more_tasks),
    Case("scaling", "live buffers", more_buffers),
]

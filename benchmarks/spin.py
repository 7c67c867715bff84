"""Kernels of a chosen length, and the latency of a small job beside a flood of them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from time import perf_counter as now

import numpy as np

from .case import QUICK, Array, Figures, verify
from .measure import Read, Step, timed

FACTOR = 1664525  # with an odd increment, the sequence has the full period of 2**32
LONGEST = 1.0  # seconds in one dispatch: drivers reset a GPU after about 2
FLOOD = 100 if QUICK else 2000  # kernels of 1 ms

# Many times what the largest GPUs hold at once: a small job must win its place, not find it free.
THREADS = 1 << (14 if QUICK else 22)

_WARM_UP = 0 if QUICK else 0.3  # seconds: an idle GPU's clock can be a fifth of its busy one
_TRIAL = 0.01  # seconds: long enough to hide the cost of launching and waiting
_PROBE_PERIOD = 0.01


def advance(values: Array, rounds: int, increment: int) -> Array:
    """What the spin kernel makes of `values`, found by squaring its affine map."""
    scale, shift = 1, 0
    for bit in f"{rounds:b}":
        scale, shift = scale * scale % 2**32, (scale * shift + shift) % 2**32
        if bit == "1":
            scale, shift = scale * FACTOR % 2**32, (shift * FACTOR + increment) % 2**32
    return values * np.uint32(scale) + np.uint32(shift)


async def calibrate(
    run: Callable[[int], Awaitable[object]], seconds: float, most: int = 2**32 - 1
) -> int:
    """The rounds for which `run(rounds)` takes `seconds`. Trials grow from tiny, and stay short."""
    rounds = 4

    async def trial() -> float:
        return min([await timed(lambda: run(rounds)) for _ in range(3)])

    while (took := await trial()) < _TRIAL and rounds * 3 <= most:
        rounds *= 3
    warm = now() + _WARM_UP
    while now() < warm:
        took = await trial()
    return max(1, min(most, round(rounds * min(seconds, LONGEST) / took)))


async def latency(
    flood: Callable[[int], Awaitable[object]],
    probe: Step,
    read: Read,
    context: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
) -> Figures:
    """`flood(n)` queues n kernels and waits. `probe()` runs one small job, within `context()`."""
    before = (await read()).copy()
    async with context():
        await probe()
    await flood(FLOOD // 10)
    alone = await timed(lambda: flood(FLOOD // 2)) / (FLOOD // 2)

    flooding = asyncio.create_task(timed(lambda: flood(FLOOD)))
    times: list[float] = []
    async with context():
        due = now()
        while not times or not flooding.done():
            due = max(due + _PROBE_PERIOD, now())
            await asyncio.sleep(due - now())
            times.append(await timed(probe))
    contended = await flooding / FLOOD
    verify(await read() - before, 1 + len(times), "the small jobs' counters")
    return {
        "latency.median": float(np.median(times)) * 1e3,
        "latency.p99": float(np.percentile(times, 99)) * 1e3,
        "latency.rate": len(times) / (contended * FLOOD),  # low if the flood's calls block the loop
        "latency.flood": 100 * alone / contended,
        "latency.kernel": alone * 1e3,
    }

"""The requests on gpuq, and the cases that only it has."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable
from time import perf_counter as now
from time import process_time

import numpy as np

import gpuq

from .. import spin
from ..case import GROUP, SHADERS, Array, Figures, resident_mib, verify
from .server import TINY, WORDS, Server, Work

_STEPS = 50


class Gpuq(Server):
    name = "gpuq"
    refusal = gpuq.OverloadedError

    def __init__(self, quick: bool) -> None:
        super().__init__(quick)
        self.forget()

    def forget(self) -> None:
        self.increment += 2
        defines = {"INCREMENT": str(self.increment)}
        self._kernel = gpuq.Kernel.load(SHADERS / "request.comp", defines=defines)

    def launch(self, work: Work, lane: object = None) -> Awaitable[Array]:
        x = np.empty(WORDS + 1, np.uint32)
        job = gpuq.dispatch(self._kernel, x, spin.FACTOR, work.rounds, threads=work.threads)
        return _after(job, x)

    def request(
        self, name: str, tenant: str | None = None, weight: float = 1, timeout: float | None = None
    ) -> gpuq.scope:
        if tenant is None:
            return gpuq.scope(name, timeout=timeout)
        return gpuq.scope(name, tenant=tenant, weight=weight, timeout=timeout)

    def batched(
        self, work_of: Callable[[int], Work], max_size: int, sizes: list[int]
    ) -> Callable[[], Awaitable[object]]:
        @gpuq.batched(max_size, concurrency=2)
        async def batch(items: list[None]) -> list[None]:
            sizes.append(len(items))
            await self.run(work_of(len(items)))
            return items

        return lambda: batch(None)

    async def drain(self) -> None:
        await gpuq.synchronize()


async def _after(job: Awaitable[None], x: Array) -> Array:
    await job
    return x


async def refusal(server: Gpuq, seconds: float) -> Figures:
    """From making the scope to catching its error, behind a full second of admitted work."""
    work, times = await server.work(0.002), []

    async def request() -> None:
        began = now()
        try:
            async with gpuq.scope("refusal", timeout=1):
                await server.run(work)
        except gpuq.OverloadedError:
            times.append(now() - began)
        except gpuq.DeadlineError:
            pass

    await request()
    await asyncio.gather(*[request() for _ in range(5000)])
    await server.drain()
    return {"median µs": statistics.median(times) * 1e6, "p99 µs": np.percentile(times, 99) * 1e6}


async def graphs(server: Gpuq, seconds: float) -> Figures:
    """Each call has new buffers. The process's time includes gpuq's threads and the driver's."""
    inc = gpuq.Kernel.load(SHADERS / "inc.comp")

    def steps(x: gpuq.Buffer, y: gpuq.Buffer) -> None:
        for _ in range(_STEPS // 2):
            gpuq.dispatch(inc, x, GROUP, groups=1)
            gpuq.dispatch(inc, y, GROUP, groups=1)

    async def cost(function: Callable[..., object], held: int) -> tuple[float, float]:
        """With `held` calls' buffers still alive, new ones are seldom where the last were."""
        calls, count, began, end = 0.0, 0, process_time(), now() + seconds / 4
        rng = np.random.default_rng(0)
        kept: list[object] = [None] * held
        while now() < end:
            pairs = [[gpuq.zeros(GROUP, "u4") for _ in "xy"] for _ in range(32)]
            start = now()
            for x, y in pairs:
                function(x, y)
            calls += now() - start
            count += len(pairs)
            verify(await gpuq.download(pairs[-1][1]), _STEPS // 2, "the counters")
            for pair, place in zip(pairs, rng.integers(held, size=len(pairs)), strict=True):
                kept[place] = pair
        return calls / count, (process_time() - began) / count

    recorded = gpuq.recorded(steps, by="shape")
    await cost(recorded, 1)
    plain, replayed = await cost(steps, 100), await cost(recorded, 100)
    return {
        "plain calls µs": plain[0] * 1e6,
        "replay µs": replayed[0] * 1e6,
        "ratio": replayed[0] / plain[0],
        "process, plain µs": plain[1] * 1e6,
        "process, replay µs": replayed[1] * 1e6,
    }


async def million(server: Gpuq, seconds: float) -> Figures:
    """Each tenant comes once, for one job."""
    count, clients = 10_000 if server.quick else 1_000_000, 100

    async def client(numbers: range) -> None:
        for number in numbers:
            async with gpuq.scope("once", tenant=str(number), timeout=60):
                await server.run(TINY)

    async def serve(start: int, stop: int) -> float:
        await asyncio.gather(*[client(range(start + n, stop, clients)) for n in range(clients)])
        return resident_mib()

    await client(range(1))
    early, late = await serve(0, count // 10), await serve(count // 10, count)
    return {"MiB after a tenth": early, "MiB grown": late - early}

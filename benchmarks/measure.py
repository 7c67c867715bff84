"""The workloads that contestants have in common: each is timed and verified here, once for all."""

import asyncio
from collections.abc import Awaitable, Callable
from statistics import median
from time import perf_counter as now
from typing import Generic, Self, TypeVar

import numpy as np

from .case import CHAIN, GRAPH, LARGE, REQUEST, TASKS, WINDOW, Array, Figures, verify

T = TypeVar("T")
Step = Callable[[], Awaitable[object]]
Read = Callable[[], Awaitable[Array]]
Request = Callable[[Array], Awaitable[Array]]
Move = Callable[[Array], Awaitable[object]]

_TICK = 0.001
_BATCH = 500


async def timed(step: Step) -> float:
    began = now()
    await step()
    return now() - began


async def repeat(step: Step, seconds: float = WINDOW) -> list[float]:
    """Time `step` for `seconds`, and three times at least unless that takes four times as long."""
    times: list[float] = []
    began = now()
    while (start := now()) - began < (seconds if len(times) >= 3 else 4 * seconds):
        await step()
        times.append(now() - start)
    return times


async def chain(
    run: Callable[[int], Awaitable[object]], read: Read, figure: str = "chain", gain: int = 1
) -> Figures:
    """`run(n)` makes n dependent dispatches, each adding `gain` to the counters, and waits."""
    before = (await read()).copy()
    warm_up = CHAIN // 5
    await run(warm_up)
    times = await repeat(lambda: run(CHAIN))
    verify(await read() - before, gain * (warm_up + CHAIN * len(times)), "the counters")
    return {figure: median(times) / CHAIN * 1e6}


def batch_sizes(count: int) -> list[int]:
    """A chain cut up by hand, so that the GPU runs one part while the host records the next."""
    return [min(_BATCH, count - start) for start in range(0, count, _BATCH)]


async def roundtrip(step: Step, read: Read) -> Figures:
    """`step()` runs one dispatch to its end."""
    before = (await read()).copy()
    warm_up = await repeat(step, WINDOW / 4)
    times = await repeat(step, WINDOW / 2)
    verify(await read() - before, len(warm_up) + len(times), "the counters")
    return {"roundtrip": median(times) * 1e6}


async def replay(step: Step, read: Read) -> Figures:
    """`step()` runs a recorded chain of dependent dispatches to its end."""
    before = (await read()).copy()
    warm_up = await repeat(step, WINDOW / 4)
    times = await repeat(step, WINDOW / 2)
    verify(await read() - before, GRAPH * (len(warm_up) + len(times)), "the counters")
    return {"replay": median(times) * 1e6}


async def requests(make_request: Callable[[], Request]) -> Figures:
    return {"requests": await request_rate(make_request, TASKS, WINDOW * 2 / 3) / 1e3}


async def request_rate(make_request: Callable[[], Request], tasks: int, seconds: float) -> float:
    """Requests a second. Each task gets its own function, which adds 1 to a 4 KiB array."""
    functions = [make_request() for _ in range(tasks)]
    return median([await _serve(functions, seconds) for _ in range(3)])


async def _serve(functions: list[Request], seconds: float) -> float:
    payloads = np.arange(len(functions) * REQUEST, dtype=np.uint32).reshape(-1, REQUEST)
    gate = asyncio.Event()
    absent, began, ended = len(functions), 0.0, 0.0

    async def client(request: Request, array: Array) -> tuple[Array, int]:
        nonlocal absent, began, ended
        array, count = await request(array), 0  # untimed: the task's first call sets things up
        absent -= 1
        if not absent:
            began = now()
            gate.set()
        await gate.wait()
        deadline = began + seconds
        while True:
            array = await request(array)  # a result is the next input: one check covers them all
            count += 1
            if (ended := now()) >= deadline:
                return array, count

    results = await asyncio.gather(*map(client, functions, map(np.copy, payloads)))
    for payload, (array, count) in zip(payloads, results, strict=True):
        verify(array, payload + (count + 1), "a task's array")
    return sum(count for _, count in results) / (ended - began)


async def poll(done: Callable[[], object]) -> None:
    """Ask once per turn of the loop: the quickest way to await most peers, at a whole core."""
    await asyncio.sleep(0)
    while not done():  # noqa: ASYNC110
        await asyncio.sleep(0)


class Batcher(Generic[T]):
    """Batching by hand: what tasks add in one turn of the loop is run, and awaited, together."""

    _task: asyncio.Task[None]

    def __init__(self, run: Callable[[list[T]], Awaitable[object]]) -> None:
        self._run = run
        self._items: list[T] = []

    def add(self, item: T) -> Awaitable[None]:
        if not self._items:
            self._task = asyncio.create_task(self._flush())
        self._items.append(item)
        return self._task

    async def _flush(self) -> None:
        items, self._items = self._items, []
        await self._run(items)


class Ticker:
    """Notes how late a 1 ms timer fires, in every `async with` block that it is given."""

    def __init__(self) -> None:
        self._late: list[float] = []

    async def __aenter__(self) -> Self:
        self._running = True
        self._task = asyncio.create_task(self._tick())
        await asyncio.sleep(0)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._running = False  # not a cancellation, which would lose a tick that is overdue
        await self._task

    async def _tick(self) -> None:
        while self._running:
            due = now() + _TICK
            await asyncio.sleep(_TICK)
            self._late.append(max(0.0, now() - due))

    def figures(self, workload: str) -> Figures:
        return {
            f"{workload}.late": float(np.percentile(self._late, 99)) * 1e3,
            f"{workload}.worst": max(self._late) * 1e3,
        }


def ordinary(words: int) -> Array:
    return np.empty(words, np.uint32)


def gb_per_second(times: list[float]) -> float:
    """The rate of moving the large array, leaving out the first time as a warm-up."""
    return 4 * LARGE / median(times[1:] or times) / 1e9


async def transfer(
    workload: str,
    upload: Move,
    download: Move,
    allocate: Callable[[int], Array] = ordinary,
    *,
    ticker: bool = False,
) -> Figures:
    """Both moves last until the data has arrived. They alternate, so no copy is ever current."""
    source, out = allocate(LARGE), allocate(LARGE)
    source[:], out[:] = np.arange(LARGE, dtype=np.uint32), 0
    up: list[float] = []
    down: list[float] = []

    async def both() -> None:
        source[-1] += 1
        up.append(await timed(lambda: upload(source)))
        down.append(await timed(lambda: download(out)))
        verify(out[-1], source[-1], "the last word")

    await both()
    async with Ticker() as ticks:
        await repeat(both, 2 * WINDOW)
    verify(out, source, "the downloaded array")
    rates = {f"{workload}.up": gb_per_second(up), f"{workload}.down": gb_per_second(down)}
    return rates | (ticks.figures(workload) if ticker else {})


async def download_new(upload: Move, download: Read, *, ticker: bool = False) -> Figures:
    """Each download replaces the last, so its time includes giving that array back."""
    source = np.arange(LARGE, dtype=np.uint32)
    times: list[float] = []
    await upload(source)
    latest = await download()

    async def again() -> None:
        nonlocal latest
        source[-1] += 1
        await upload(source)
        began = now()
        latest = await download()
        times.append(now() - began)
        verify(latest[-1], source[-1], "the last word")

    await again()
    async with Ticker() as ticks:
        await repeat(again, 2 * WINDOW)
    verify(latest, source, "the downloaded array")
    return {"new": gb_per_second(times)} | (ticks.figures("new") if ticker else {})

"""Large moves: to and from the host, between devices, and overlapped with kernels."""

import asyncio
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

import gpuq

from ... import measure
from ...case import LARGE, MIB, QUICK, WINDOW, Array, Case, Figures, resident_mib, verify
from ...catalog import PLAIN
from .kernels import Spinner

_CHUNKS = 32
_CHUNK = LARGE // 16  # words: 16 MiB
_HUGE = (64 if QUICK else 5 * 1024) * MIB // 4  # words
_BLOCK = 1 << 18  # words checked at a time, to stay in the CPU's cache


def _pinned(words: int) -> Array:
    return gpuq.pinned(words, "uint32")


async def _upload(buffer: gpuq.Buffer, array: Array) -> None:
    await gpuq.upload(array, out=buffer)  # done once the array is read, which is not yet arrival
    await gpuq.synchronize()


async def both_ways(workload: str, allocate: Callable[[int], Array]) -> Figures:
    buffer = gpuq.empty(LARGE, "uint32")
    return await measure.transfer(
        workload,
        partial(_upload, buffer),
        lambda out: gpuq.download(buffer, out=out),
        allocate,
        ticker=True,
    )


async def into_new() -> Figures:
    buffer = gpuq.empty(LARGE, "uint32")
    return await measure.download_new(
        partial(_upload, buffer), lambda: gpuq.download(buffer), ticker=True
    )


async def between_devices() -> Figures:
    async with gpuq.Scheduler([0, 0]):
        pattern = np.arange(LARGE, dtype=np.uint32)
        source = await gpuq.upload(pattern, device=0)
        target = gpuq.empty(LARGE, "uint32", device=1)
        await gpuq.copy(source, out=target)
        verify(await gpuq.download(target), pattern, "the first copy")
        times: list[float] = []

        async def again() -> None:
            await gpuq.fill(source, len(times))  # all of it, so that every byte must cross again
            times.append(await measure.timed(lambda: gpuq.copy(source, out=target)))
            verify(await gpuq.download(target[-1024:]), len(times) - 1, "the end of a copy")

        async with measure.Ticker() as ticker:
            await measure.repeat(again, 2 * WINDOW)
        verify(await gpuq.download(target), len(times) - 1, "the last copy")
    return {"devices": measure.gb_per_second(times)} | ticker.figures("devices")


async def pipeline(allocate: Callable[[int], Array]) -> Figures:
    sources, outs = ([allocate(_CHUNK) for _ in range(_CHUNKS)] for _ in range(2))
    buffers = [gpuq.empty(_CHUNK, "uint32") for _ in range(_CHUNKS)]
    for index, source in enumerate(sources):
        source[:] = np.arange(index * _CHUNK, (index + 1) * _CHUNK, dtype=np.uint32)

    async def run(up: bool = False, spinner: Spinner | None = None, down: bool = False) -> None:
        for source, buffer, out in zip(sources, buffers, outs, strict=True):
            if up:
                gpuq.upload(source, out=buffer)
            if spinner:
                spinner.run_on(buffer)
            if down:
                gpuq.download(buffer, out=out)
        await gpuq.synchronize()

    async def alone(stage: measure.Step) -> float:
        await stage()
        return median(await measure.repeat(stage, WINDOW / 2))

    up, down = await alone(partial(run, up=True)), await alone(partial(run, down=True))
    spinner = await Spinner.lasting(max(up, down) / _CHUNKS, _CHUNK)
    kernel = await alone(partial(run, spinner=spinner))

    both = await alone(partial(run, up=True, down=True))

    whole = partial(run, up=True, spinner=spinner, down=True)
    await whole()
    for out in outs:
        out[:] = 0
    async with measure.Ticker() as ticker:
        times = await measure.repeat(whole, 2 * WINDOW)
    for source, out in zip(sources, outs, strict=True):
        verify(out, spinner.result_of(source), "a chunk")
    return {
        "pipeline": median(times) * 1e3,
        "pipeline.up": up * 1e3,
        "pipeline.kernel": kernel * 1e3,
        "pipeline.down": down * 1e3,
        "pipeline.both": both * 1e3,
    } | ticker.figures("pipeline")


async def huge() -> Figures:
    array = np.arange(_HUGE, dtype=np.uint32)
    before = peak = resident_mib()

    async def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, resident_mib())
            await asyncio.sleep(0.005)

    watcher = asyncio.create_task(watch())
    buffer = gpuq.empty(_HUGE, "uint32")
    seconds = await measure.timed(lambda: _upload(buffer, array))
    array.fill(0)
    seconds += await measure.timed(lambda: gpuq.download(buffer, out=array))
    watcher.cancel()
    for start in range(0, _HUGE, _BLOCK):
        wanted = np.arange(start, start + _BLOCK, dtype=np.uint32)
        verify(array[start : start + _BLOCK], wanted, f"the block at word {start}")
    return {"huge": seconds, "huge.memory": max(peak, resident_mib()) - before}


CASES = [
    Case("ordinary", PLAIN, partial(both_ways, "ordinary", measure.ordinary)),
    Case("new", PLAIN, into_new),
    Case("pinned", PLAIN, partial(both_ways, "pinned", _pinned)),
    Case("pipeline", "pinned", partial(pipeline, _pinned)),
    Case("pipeline", "ordinary", partial(pipeline, measure.ordinary)),
    Case("devices", PLAIN, between_devices),
    Case("huge", PLAIN, huge, fresh=True),
]

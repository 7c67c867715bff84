"""What it costs to split work over two devices: hops of data between them, and a stencil.

python -m benchmarks.devices [--quick] [--devices 0,0]
"""

import argparse
import asyncio
import statistics
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter, process_time
from typing import Any

import numpy as np

import gpuq

from . import subject
from .case import SHADERS, Figures, verify

KIB, MIB = 1 << 10, 1 << 20
STEPS = 100
TARGETS = {"hop": 1.1, "stencil": 1.3, "host": 0.1}

inc = gpuq.Kernel.load(SHADERS / "inc.comp")
stencil = gpuq.Kernel(
    """#version 450
    layout(local_size_x = 256) in;
    layout(binding = 0) readonly buffer A { uint a[]; };
    layout(binding = 1) writeonly buffer B { uint b[]; };
    layout(push_constant) uniform P { uint width; };
    void main() {
        uint x = gl_GlobalInvocationID.x, i = gl_GlobalInvocationID.y * width + x, c = i + width;
        uint sides = a[x == 0u ? c : c - 1u] + a[x == width - 1u ? c : c + 1u];
        b[i] = a[i] + a[c + width] + sides + a[c];
    }""",
    name="stencil",
)

Step = Callable[[], Awaitable[object]]


async def medians(steps: dict[str, Step], seconds: float) -> tuple[Figures, int]:
    """In µs, from rounds in which each has a run of calls. Also gives the calls of each."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    end, rounds = perf_counter() + seconds, 0
    while rounds < 2 or perf_counter() < end:
        rounds += 1
        for name, step in steps.items():
            for _ in range(4):
                began = perf_counter()
                await step()
                times[name].append(perf_counter() - began)
    return {name: 1e6 * statistics.median(each) for name, each in times.items()}, 4 * rounds


async def hops(nbytes: int, seconds: float) -> Figures:
    """One kernel on each device in turn. It touches 4 KiB, so that only the data's way is timed."""
    apart, handed = ([gpuq.zeros(nbytes // 4, "u4", device=n) for n in (0, 1)] for _ in "ab")
    shared = gpuq.zeros(nbytes // 4, "u4")

    def run(x: gpuq.Buffer, device: int) -> "gpuq.Job[None]":
        return gpuq.dispatch(inc, x, 1024, threads=1024, device=device)

    async def no_data() -> None:
        for device in 0, 1:
            await run(apart[device], device)

    async def by_hand() -> None:
        for device in 0, 1:
            run(handed[device], device)
            await gpuq.upload(await gpuq.download(handed[device]), out=handed[1 - device])

    async def by_gpuq() -> None:
        run(shared, 0)
        await run(shared, 1)

    ways: dict[str, Step] = {"no data": no_data, "by hand": by_hand, "by gpuq": by_gpuq}
    figures, calls = await medians(ways, seconds)
    for x in handed[0], shared:
        verify(await gpuq.download(x[:1024]), 2 * calls, "the counters")
    return {name: each / 2 for name, each in figures.items()}


def split(a: gpuq.Buffer, b: gpuq.Buffer, devices: tuple[int, int] = (0, 1)) -> None:
    side = a.shape[0]
    for _ in range(STEPS):
        for device, (lo, hi) in zip(devices, [(1, side // 2), (side // 2, side - 1)], strict=True):
            views = a[lo - 1 : hi + 1], b[lo:hi]
            gpuq.dispatch(stencil, *views, side, threads=(side, hi - lo), device=device)
        a, b = b, a


def half_step(halves: list[gpuq.Buffer], turn: int, after: list[Any]) -> "gpuq.Job[None]":
    """The same kernel, on buffers that stay where they are."""
    step, device = divmod(turn, 2)
    a, b = halves[2 * device + step % 2], halves[2 * device + 1 - step % 2]
    grid = a.shape[1], a.shape[0] - 2
    return gpuq.dispatch(stencil, a, b[1:-1], a.shape[1], threads=grid, after=after)


@gpuq.recorded
def in_turn(halves: list[gpuq.Buffer]) -> None:
    last: list[Any] = []
    for turn in range(2 * STEPS):
        last = [half_step(halves, turn, last)]


async def awaited_in_turn(halves: list[gpuq.Buffer]) -> None:
    for turn in range(2 * STEPS):
        await half_step(halves, turn, [])


def by_numpy(a: np.ndarray, steps: int) -> np.ndarray:
    a = a.copy()
    for _ in range(steps):
        wide = np.pad(a[1:-1], [(0, 0), (1, 1)], "edge")
        a[1:-1] = a[:-2] + a[2:] + wide[:, :-2] + wide[:, 2:] + a[1:-1]
    return a


async def stencils(side: int, seconds: float, limited: bool) -> Figures:
    start = np.random.default_rng(0).integers(2**32, size=(side, side), dtype="u4")
    a, b = gpuq.empty_like(start), gpuq.empty_like(start)
    for grid in a, b:
        for device, rows in enumerate([slice(side // 2), slice(side // 2, side)]):
            await gpuq.upload(start[rows], out=grid[rows], device=device)
    replay = gpuq.recorded(split)
    await replay(a, b)
    verify(await gpuq.download(a), by_numpy(start, STEPS), "the grid")
    calls: dict[str, list[float]] = {}

    def timed(name: str, call: Callable[[], object]) -> Step:
        async def step() -> None:
            cpu, began = process_time(), perf_counter()
            call()
            calls.setdefault(f"{name}: the calls", []).append(perf_counter() - began)
            await gpuq.synchronize()
            calls.setdefault(f"{name}: the process", []).append(process_time() - cpu)

        return step

    ways = {"recorded": timed("recorded", lambda: replay(a, b))}
    if not limited:
        halves = [gpuq.zeros((side // 2 + 1, side), "u4", device=n // 2) for n in range(4)]
        whole = [gpuq.zeros_like(a, device=0) for _ in "ab"]
        ways["plain"] = timed("plain", lambda: split(a, b))
        ways["in turn"] = timed("in turn", lambda: in_turn(halves))
        ways["in turn, awaited"] = partial(awaited_in_turn, halves)
        ways["one device"] = timed("one device", lambda: replay(whole[0], whole[1], (0, 0)))
    figures, runs = await medians(ways, seconds)
    steps = STEPS * (1 + runs * (1 if limited else 2))
    figures = {name: each / STEPS for name, each in figures.items()}
    figures["rows moved in a step"] = gpuq.stats().bytes_moved / steps / (4 * side)
    shown = [name for name in calls if name.startswith(("recorded", "plain"))]
    return figures | {name: 1e6 * statistics.median(calls[name]) / STEPS for name in shown}


async def measure(devices: list[int], quick: bool) -> list[str]:
    """Prints the figures, and returns the targets that were missed."""
    seconds, side, missed = (0.1, 256, []) if quick else (1.0, 2048, [])

    def row(name: str, figures: Figures) -> None:
        print(f"| {name} | {'; '.join(f'{k}: {v:.4g}' for k, v in figures.items())} |", flush=True)

    async with gpuq.Scheduler(devices):
        print(*gpuq.devices(), "\n| case | µs for each hop or step |\n|---|---|", sep="\n")
        for size in 4 * KIB, 128 * KIB, 132 * KIB, MIB, 4 * MIB, 5 * MIB:
            figures = await hops(size, seconds / 2)
            ratio = figures["by gpuq"] / figures["by hand"]
            row(f"a hop of {size // KIB} KiB", figures | {"ratio": ratio})
            missed += [f"a hop of {size // KIB} KiB"] * (ratio > TARGETS["hop"])
    async with gpuq.Scheduler(devices):
        figures = await stencils(side, 2 * seconds, False)
        row(f"a stencil of {side} x {side}", figures)
        floor = min(figures["in turn"], figures["in turn, awaited"])
        missed += ["the stencil"] * (figures["recorded"] > TARGETS["stencil"] * floor)
        host = figures["recorded: the calls"] / figures["plain: the calls"]
        missed += ["its host time"] * (host > TARGETS["host"])
    async with gpuq.Scheduler(devices, memory_limit=int(0.6 * 2 * 4 * side * side)):
        figures = await stencils(side, seconds / 2, True)
        row("the same, with room for 0.6 of it", figures)
        missed += ["only the borders move"] * (figures["rows moved in a step"] > 2)
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.devices", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small and brief, held to no target")
    parser.add_argument("--devices", default="0,0", help="two numbers from `gpuq devices`")
    options = parser.parse_args()
    numbers = options.devices.split(",")
    if len(numbers) != 2 or not all(each.isdecimal() for each in numbers):
        parser.error("--devices must be two numbers, such as 0,1")
    print(subject(quick=options.quick))
    missed = asyncio.run(measure([int(each) for each in numbers], options.quick))
    if options.quick:
        return 0
    print("", *[f"MISSED: {each}" for each in missed] or ["All targets are met."], sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())

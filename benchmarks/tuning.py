"""What `tune` picks from a bad start, against an exhaustive search, and how long it takes.

python -m benchmarks.tuning [--quick]
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import gpuq

from . import subject

MAX_LOSS = 0.05  # of the pick's time, over that of the best
MAX_REPEAT = 0.1  # seconds, for a call whose result is stored
SHADERS = Path(__file__).with_name("shaders")
FINALISTS = 4


class Case(NamedTuple):
    start: gpuq.Kernel
    args: list[Any]
    options: dict[str, Any]
    """For `tune`."""
    everything: Iterator[gpuq.Kernel]
    """For the exhaustive search, which shares no code with `tune`."""


def cases(quick: bool) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    most = min(gpuq.current_device().info.limits.max_local_threads, 1024)
    powers = [1 << n for n in range(11)]

    def noise(*shape: int) -> gpuq.Buffer:
        return gpuq.asarray(rng.random(shape, "f4") - 0.5)

    n = 100_000 if quick else 1 << 24
    stream = gpuq.Kernel.load(SHADERS / "tune_stream.comp")
    widths = [4, 8, 16, *range(32, most + 1, 32)]
    variants = (stream.specialize(local_size=width) for width in widths)
    yield Case(stream, [noise(n), noise(n), 0.5, n], {"threads": n}, variants)

    side = 128 if quick else 2048
    blur = gpuq.Kernel.load(SHADERS / "tune_blur.comp", local_size=(1, 4))
    shapes = [(x, y) for x in powers for y in powers if 16 <= x * y <= most]
    variants = (blur.specialize(local_size=shape) for shape in shapes)
    args = [noise(side, side), gpuq.empty((side, side)), side]
    yield Case(blur, args, {"threads": (side, side)}, variants)

    def matmul(tile: int, slabs: int) -> gpuq.Kernel:
        path = SHADERS / "tune_matmul.comp"
        return gpuq.Kernel.load(path, constants={"TILE": tile}, defines={"SLABS": slabs})

    side = 128 if quick else 1024
    tiles, depths = [tile for tile in (4, 8, 16, 32) if tile * tile <= most], [1, 2, 4]
    options = {"threads": (side, side), "constants": {"TILE": tiles}, "defines": {"SLABS": depths}}
    variants = (matmul(tile, slabs) for tile in tiles for slabs in depths)
    args = [noise(side, side), noise(side, side), gpuq.empty((side, side)), side]
    yield Case(matmul(2, 1), args, options, variants)


async def timed_tune(case: Case) -> tuple[gpuq.Kernel, float]:
    await gpuq.synchronize()
    start = perf_counter()
    kernel = await gpuq.tune(case.start, case.args, **case.options)
    return kernel, perf_counter() - start


async def medians(kernels: list[gpuq.Kernel], case: Case, rounds: int) -> list[float]:
    """Of GPU time, over shuffled rounds, after one that warms up."""
    rng, times = np.random.default_rng(0), [[] for _ in kernels]
    for _ in range(rounds + 1):
        for index in rng.permutation(len(kernels)):
            job = gpuq.dispatch(kernels[index], *case.args, threads=case.options["threads"])
            await job
            times[index].append(job.gpu_time)
    return [statistics.median(each[1:]) for each in times]


async def exhaustive(
    case: Case, pick: gpuq.Kernel, quick: bool
) -> tuple[gpuq.Kernel, float, float]:
    """The best, its time and the pick's. The least of many noisy times is too low, so the
    finalists are measured afresh."""
    kernels = list(case.everything)
    await asyncio.gather(*(kernel.prepare() for kernel in kernels))
    times = await medians(kernels, case, 3 if quick else 15)
    finalists = [kernels[index] for index in np.argsort(times)[:FINALISTS]]
    *times, picked = await medians([*finalists, pick], case, 5 if quick else 101)
    return finalists[int(np.argmin(times))], min(times), picked


def describe(kernel: gpuq.Kernel) -> str:
    shared = kernel._signature.shared_bytes
    return "{}x{}".format(*kernel.local_size) + (f", {shared / 1024:g} KiB" if shared else "")


async def repeat(folder: str, quick: bool) -> None:
    """In a new process. Prints each case's pick and seconds."""
    async with gpuq.Scheduler(cache_dir=folder):
        results = [await timed_tune(case) for case in cases(quick)]
    print(json.dumps([(describe(kernel), seconds) for kernel, seconds in results]))


async def compare(folder: str, quick: bool) -> list[dict[str, Any]]:
    async with gpuq.Scheduler(cache_dir=folder):
        print(f"{gpuq.current_device().name}\n")
        rows = []
        for case in cases(quick):
            (pick, first), (_, second) = await timed_tune(case), await timed_tune(case)
            rows.append({"name": case.start.name, "pick": pick, "first": first, "second": second})
    async with gpuq.Scheduler(cache_dir=folder, timing=True):
        for row, case in zip(rows, cases(quick), strict=True):
            (row["start_s"],) = await medians([case.start], case, 3)
            row["best"], row["best_s"], row["pick_s"] = await exhaustive(case, row["pick"], quick)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, and no verdict")
    parser.add_argument("--repeat", metavar="FOLDER", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.repeat:
        asyncio.run(repeat(args.repeat, args.quick))
        return 0

    print(subject(quick=args.quick))
    with tempfile.TemporaryDirectory() as folder:
        rows = asyncio.run(compare(folder, args.quick))
        command = [sys.executable, "-m", "benchmarks.tuning", "--repeat", folder]
        repeats = json.loads(subprocess.check_output(command + ["--quick"] * args.quick))

    print(
        "| kernel | start µs | tune's pick | µs | exhaustive | µs | loss | first call s "
        "| second ms | new process ms |\n" + "|---" * 10 + "|"
    )
    met = True
    for row, (recalled, anew) in zip(rows, repeats, strict=True):
        loss = row["pick_s"] / row["best_s"] - 1
        print(
            f"| {row['name']} | {row['start_s'] * 1e6:.0f} | {describe(row['pick'])} "
            f"| {row['pick_s'] * 1e6:.1f} | {describe(row['best'])} | {row['best_s'] * 1e6:.1f} "
            f"| {loss:+.1%} | {row['first']:.2f} | {row['second'] * 1e3:.1f} | {anew * 1e3:.1f} |"
        )
        if recalled != describe(row["pick"]):
            sys.exit(f"{row['name']}: a new process got {recalled}, not the stored pick.")
        met &= loss <= MAX_LOSS and max(row["second"], anew) < MAX_REPEAT
    if args.quick:
        return 0
    verdict = "met" if met else "MISSED"
    print(f"\nWithin {MAX_LOSS:.0%}, and repeated in under {MAX_REPEAT * 1e3:.0f} ms: {verdict}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

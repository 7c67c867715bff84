"""Requests with random cancellations for minutes, then process exits with work in flight."""

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import numpy as np

import gpuq

from . import subject

CLIENTS = 64
SIZES = (1, 1000, 1024, 5000, 100_000)  # words: the last is too large to be staged
SAMPLES = 12
MOST_GROWTH = 32 << 20  # bytes, between the peaks of the middle and the last third
EXITS_AT_ONCE = 8
EXIT_SECONDS = 120

add = gpuq.Kernel(
    """#version 450
    layout(local_size_x = 256) in;
    layout(binding = 0) buffer X { uint x[]; };
    layout(push_constant) uniform P { uint n; uint amount; };
    void main() { uint i = gl_GlobalInvocationID.x; if (i < n) x[i] += amount; }""",
    name="add",
)


async def request(rng: random.Random, shared: gpuq.Buffer, counts: Counter[str]) -> None:
    """Private work on an array or a buffer, and an update that no cancellation may lose."""
    start, steps = rng.getrandbits(31), rng.randint(1, 8)
    words = np.arange(start, start + rng.choice(SIZES), dtype="u4")
    expected = words + 3 * steps
    async with gpuq.scope(priority=rng.choice(["low", "normal", "normal", "high"])):
        if rng.random() < 0.5:
            gpuq.dispatch(add, shared, shared.size, 1, threads=shared.size)
            counts["updates"] += 1
        device = rng.choice(gpuq.devices())
        if steps == 1:
            await gpuq.dispatch(add, words, words.size, 3, threads=words.size, device=device)
        else:
            x = await gpuq.upload(words, device=device)
            jobs = [gpuq.dispatch(add, x, x.size, 3, threads=x.size) for _ in range(steps)]
            if rng.random() < 0.1 and rng.choice(jobs).cancel():
                with contextlib.suppress(gpuq.DependencyError):
                    await gpuq.download(x)
                    counts["wrong"] += 1  # the bytes of a dropped job came back
                for job in jobs:
                    with contextlib.suppress(gpuq.DependencyError, gpuq.JobCancelledError):
                        await job
                counts["dropped"] += 1
                return
            words = await gpuq.download(x)
    counts["right" if np.array_equal(words, expected) else "wrong"] += 1


async def client(seed: int, end: float, shared: gpuq.Buffer, counts: Counter[str]) -> None:
    """A third of its requests get a deadline, scaled to how long requests take."""
    rng, typical = random.Random(seed), 0.01
    while (began := monotonic()) < end:
        deadline = rng.uniform(0, typical) if rng.random() < 1 / 3 else None
        try:
            await asyncio.wait_for(asyncio.create_task(request(rng, shared, counts)), deadline)
            typical = monotonic() - began
        except TimeoutError:
            counts["cancelled"] += 1


def is_news(record: logging.LogRecord) -> bool:
    """The followers of a job that a request drops fail unawaited, as they are meant to."""
    return "was cancelled before it ran" not in record.getMessage()


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def soak(seconds: float) -> bool:
    shared, counts = gpuq.zeros(256, "u4"), Counter[str]()
    await gpuq.synchronize()
    idle, samples, began = gpuq.stats().memory_used, [], monotonic()
    print(f"{seconds:g} s, {CLIENTS} clients, on {gpuq.devices()}\n")
    print("| s | right | cancelled | host MiB | device MiB |\n|---|---|---|---|---|")
    async with asyncio.TaskGroup() as group:
        for seed in range(CLIENTS):
            group.create_task(client(seed, began + seconds, shared, counts))
        for sample in range(1, SAMPLES + 1):
            await asyncio.sleep(began + seconds * sample / SAMPLES - monotonic())
            host, device = resident(), gpuq.stats().memory_reserved
            samples.append(host + device)
            print(
                f"| {monotonic() - began:.0f} | {counts['right']} | {counts['cancelled']} "
                f"| {host >> 20} | {device >> 20} |",
                flush=True,
            )
    with contextlib.suppress(gpuq.DependencyError):  # of a request cancelled after it dropped a job
        await gpuq.synchronize()
    updated = bool(((await gpuq.download(shared)) == counts["updates"]).all())
    third = SAMPLES // 3
    growth = max(samples[-third:]) - max(samples[third:-third])
    gc.collect()
    left = gpuq.stats().memory_used - idle
    print(
        f"\n{counts['right']} right, {counts['wrong']} wrong, {counts['cancelled']} cancelled, "
        f"{counts['dropped']} with a job dropped.\n"
        f"The shared buffer has {'all' if updated else 'NOT all'} of {counts['updates']} updates.\n"
        f"Memory grew {growth / 2**20:.1f} MiB in the last third (at most {MOST_GROWTH >> 20}), "
        f"and {left} device bytes are still in use."
    )
    sound = counts["right"] > 0 and not counts["wrong"] and updated
    return sound and growth <= MOST_GROWTH and not left


def leave_work(seed: int) -> None:
    """Queue kernels and transfers, with or without a loop, and return at a random moment."""
    rng = random.Random(seed)
    # Choosing a device silences the notice about a software driver, so any output is a fault.
    gpuq.configure(os.environ.get("GPUQ_DEVICES") or (lambda infos: infos[:1]))
    x = gpuq.zeros(1 << 20, "u4")
    if rng.random() < 0.8:  # else the pipeline may still be building at the exit
        gpuq.dispatch(add, x, x.size, 1, threads=x.size).result()

    def queue() -> None:
        gpuq.download(gpuq.empty(1 << 22, "u4"))
        gpuq.upload(np.ones(1 << 22, "u4"))
        for _ in range(rng.randint(1, 3000)):
            gpuq.dispatch(add, x, x.size, 1, threads=x.size)
        gpuq.download(x)

    async def in_a_loop() -> None:
        queue()
        await asyncio.sleep(rng.uniform(0, 0.002))

    if seed % 2:
        asyncio.run(in_a_loop())
    else:
        queue()
    print(gpuq.stats().pending)


def exit_once(seed: int) -> int | str:
    """The jobs that were pending at a clean exit, or what went wrong."""
    command = [sys.executable, "-X", "faulthandler", "-m", __spec__.name, "--child", str(seed)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"exit {seed} hung"
    if done.returncode or done.stderr:
        return f"exit {seed} gave code {done.returncode}: {done.stderr[-2000:]}"
    return int(done.stdout)


def exits(count: int) -> bool:
    with ThreadPoolExecutor(EXITS_AT_ONCE) as pool:
        outcomes = list(pool.map(exit_once, range(count)))
    pending = [each for each in outcomes if isinstance(each, int)]
    print(*(each for each in outcomes if isinstance(each, str)), sep="\n")
    print(f"{len(pending)} of {count} exits clean, {np.count_nonzero(pending)} with jobs pending.")
    return len(pending) == count


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="0 skips the requests")
    parser.add_argument("--exits", type=int, default=100, help="0 skips the exits")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (0 <= options.seconds < float("inf") and options.exits >= 0):
        parser.error("--seconds and --exits must be 0 or more")
    if options.child is not None:
        leave_work(options.child)
        return 0
    print(subject())
    logging.getLogger("gpuq").addFilter(is_news)
    soaked = not options.seconds or asyncio.run(soak(options.seconds))
    exited = not options.exits or exits(options.exits)
    return 0 if soaked and exited else 1


if __name__ == "__main__":
    sys.exit(main())

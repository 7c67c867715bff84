"""Two workers on one GPU against the local `map`, and what a cluster costs. All on loopback.

python -m benchmarks.cluster [--quick]
"""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter as now

import numpy as np

import gpuq

from . import subject

ITEM_SECONDS = 0.02
SHORTER = (0.01, 0.005, 0.002, 0.001, 0.0005)
MIN_SHARE = 0.85
# MiB. Keeping the items or the results of the larger run would take over 150.
MAX_GROWTH = 16
PAYLOAD = 1 << 15  # words in each item, and in each result, of the memory runs

_INCREMENT = 1
_LLVMPIPE_ROUNDS = 60_000  # it abandons a shader's loops after 65,535 turns
_SOFTWARE_THREADS = 1 << 14  # a GPU's number would take a CPU over 20 ms for one round
_CHECKED = 256  # words that an item downloads: the last, which the last workgroup writes

Map = Callable[..., Awaitable[list]]


class Spin:
    """Items that keep the GPU busy for a set time, and whose results the host can predict."""

    def __init__(self) -> None:
        from . import spin
        from .case import SHADERS

        self._spin = spin
        self._kernel = gpuq.Kernel.load(SHADERS / "spin.comp", defines={"INCREMENT": _INCREMENT})
        self._software = gpuq.current_device().kind == "software"
        self._seeds = np.arange(
            _SOFTWARE_THREADS if self._software else spin.THREADS, dtype=np.uint32
        )
        self._buffer = gpuq.asarray(self._seeds)

    def function(self, rounds: int) -> Callable[[int], Awaitable[np.ndarray]]:
        kernel, seeds, factor = self._kernel, self._buffer, self._spin.FACTOR

        async def run(item: int) -> np.ndarray:
            x = gpuq.empty_like(seeds)
            gpuq.copy(seeds, out=x)
            gpuq.fill(x[-1:], item)
            gpuq.dispatch(kernel, x, factor, rounds, threads=x.size)
            return await gpuq.download(x[-_CHECKED:])

        return run

    async def calibrate(self) -> int:
        most = _LLVMPIPE_ROUNDS if self._software else 2**32 - 1
        return await self._spin.calibrate(lambda n: self.function(n)(0), ITEM_SECONDS, most)

    async def seconds_each(self, run: Map, rounds: int, count: int) -> float:
        """Over one whole call, so its connection and `fn`'s buffer are charged to the items."""
        from .case import verify

        start = now()
        results = await run(self.function(rounds), range(count))
        seconds = now() - start
        inputs = np.tile(self._seeds[-_CHECKED:], (count, 1))
        inputs[:, -1] = np.arange(count)
        verify(results, self._spin.advance(inputs, rounds, _INCREMENT), "the items' results")
        return seconds / count


async def successor(item):
    return item + 1


async def idle_seconds(address: str, count: int) -> float:
    from .case import verify

    start = now()
    results = await gpuq.cluster.map(address, successor, range(count))
    seconds = now() - start
    verify(results, np.arange(count) + 1, "the empty items' results")
    return seconds


async def peak_mib(address: str, count: int) -> float:
    from .case import resident_mib, verify

    items = (np.full(PAYLOAD, item, np.uint32) for item in range(count))
    peak, seen = 0.0, 0
    async with gpuq.cluster.imap(address, successor, items) as results:
        async for result in results:
            seen += 1
            verify(result, seen, "a large result")
            peak = max(peak, resident_mib())
    verify(seen, count, "the number of results")
    return peak


async def measure(quick: bool) -> bool:
    device = gpuq.current_device()
    print(f"{device.name}, {os.cpu_count()} cores")
    spin = Spin()
    local = partial(gpuq.map, devices=[device])
    async with gpuq.cluster.local(2, devices=device.info.index) as address:
        remote = partial(gpuq.cluster.map, address)
        await spin.seconds_each(remote, 1, 18)  # each worker builds the pipeline
        rounds = await spin.calibrate()

        print("\n    item     local  2 workers   share")
        shares = {}
        for size in (ITEM_SECONDS, *(SHORTER[1:2] if quick else SHORTER)):
            count = 20 if quick else min(round((4 if size == ITEM_SECONDS else 1) / size), 600)
            scaled = max(1, round(rounds * size / ITEM_SECONDS))
            here, there = [await spin.seconds_each(run, scaled, count) for run in (local, remote)]
            shares[size] = here / there
            times = f"{size * 1e3:5g} ms {here * 1e3:6.2f} ms  {there * 1e3:6.2f} ms"
            print(f"{times} {shares[size]:7.2f}")

        few = 30 if quick else 150
        call = statistics.median([await idle_seconds(address, 1) for _ in range(5)])
        item = (await idle_seconds(address, 5 * few) - call) / (5 * few)
        small, large = await peak_mib(address, few), await peak_mib(address, 10 * few)

    share, growth = shares[ITEM_SECONDS], large - small
    kept = [size for size in shares if all(shares[s] >= MIN_SHARE for s in shares if s >= size)]
    print(f"\ncost per call: {call * 1e3:.0f} ms")
    print(f"cost per item: {item * 1e3:.2f} ms, so one local GPU is faster for shorter items")
    print(f"shortest item at {MIN_SHARE}x: {f'{min(kept) * 1e3:g} ms' if kept else 'none'}")
    print(f"20 ms items: {share:.2f}x the local map (target: {MIN_SHARE}x)")
    print(
        f"client's memory: {small:.0f} MiB for {few} items, {large:.0f} MiB for {10 * few} "
        f"(target: at most {MAX_GROWTH} MiB more)"
    )
    return quick or (share >= MIN_SHARE and growth <= MAX_GROWTH)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="check the results, not the targets")
    quick = parser.parse_args().quick
    print(subject(quick=quick))
    with tempfile.TemporaryDirectory(prefix="gpuq-") as scratch:
        # The shared modules read these as they are imported, which is why that comes later.
        os.environ.update(BENCHMARK_SCRATCH=scratch, BENCHMARK_QUICK="1" * quick)
        return 0 if asyncio.run(measure(quick)) else 1


if __name__ == "__main__":
    sys.exit(main())

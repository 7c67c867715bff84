"""Whether the cost of an item stays level as their number grows.

    python -m benchmarks.growth [--quick] [CASE ...]

Each case is timed by the CPU time of the whole process, at n and at 10 n, and checks its results.
It fails if an item costs over twice as much at 10 n. `--quick` only shows that the cases run.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import gpuq
from gpuq import vulkan

MOST_RATIO = 2.0
_REPEATS = 3
_QUICK_N = 16
_LARGE = 65 << 10  # float32 elements: an array of over 256 KiB is read after the call


class CpuTimer:
    seconds = 0.0

    def __enter__(self) -> None:
        gc.collect()
        self.seconds -= time.process_time()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.process_time()


def _read(buffer: gpuq.Buffer) -> Any:
    return gpuq.download(buffer).result()


@contextlib.contextmanager
def _pending(buffer: gpuq.Buffer) -> Iterator[None]:
    """The block's jobs on `buffer` queue behind a callback that returns only after the block."""
    ended = threading.Event()
    vulkan.record(lambda *_: ended.wait(), writes=[buffer])
    try:
        yield
    finally:
        ended.set()
    gpuq.synchronize().result()


def spill_partly_written(n: int, timed: CpuTimer) -> None:
    with gpuq.Scheduler([0], memory_limit=n * 2048):  # half of them fit
        buffers = [gpuq.zeros(1024) for _ in range(n)]
        gpuq.synchronize().result()
        with timed:
            for buffer in buffers:
                gpuq.fill(buffer[:64], 1)
            gpuq.synchronize().result()
        assert all(_read(buffer).sum() == 64 for buffer in buffers)


def spill_only_read(n: int, timed: CpuTimer) -> None:
    with gpuq.Scheduler([0], memory_limit=n * 2048):
        buffers = [gpuq.asarray(np.full(1024, i, "float32")) for i in range(n)]
        firsts = gpuq.empty(n)
        gpuq.synchronize().result()
        with timed:
            for i, buffer in enumerate(buffers * 2):
                gpuq.copy(buffer[:1], out=firsts[i % n : i % n + 1])
            gpuq.synchronize().result()
        assert (_read(firsts) == np.arange(n)).all()


def overwrite_spoiled_rows(n: int, timed: CpuTimer) -> None:
    with gpuq.Scheduler([0]):
        table = gpuq.zeros((n, 64))
        with _pending(table):
            cancelled = [gpuq.fill(table[i], 1).cancel() for i in range(n)]
        assert all(cancelled)
        with contextlib.suppress(gpuq.DependencyError):
            _read(table[n - 1])
            raise AssertionError("a cancelled fill did not spoil its row")
        with timed:
            for i in range(n):
                gpuq.fill(table[i], i)
            gpuq.synchronize().result()
        assert (np.arange(n) == _read(table).T).all()


def _download_parts(parts: list[Any], timed: CpuTimer) -> None:
    with gpuq.Scheduler([0]):
        source = gpuq.asarray(np.ones(parts[0].shape, "float32"))
        with timed, _pending(source):
            for part in parts:
                gpuq.download(source, out=part)
    assert all(part.all() for part in parts)


def download_columns(n: int, timed: CpuTimer) -> None:
    _download_parts(list(np.zeros((16, n), "float32").T), timed)


def download_tiles(n: int, timed: CpuTimer) -> None:
    array = np.zeros((8, 4, n // 8, 4), "float32")
    _download_parts([array[i % 8, :, i // 8] for i in range(n // 8 * 8)], timed)


def _upload_parts(parts: list[Any], timed: CpuTimer) -> None:
    with gpuq.Scheduler([0]):
        target = gpuq.zeros(_LARGE)
        with timed, _pending(target):
            for part in parts:
                gpuq.upload(part, out=target)
        assert (_read(target) == parts[-1]).all()
    assert all(part.flags.writeable for part in parts)


def upload_one_array(n: int, timed: CpuTimer) -> None:
    _upload_parts([np.arange(_LARGE, dtype="float32")] * n, timed)


def upload_windows(n: int, timed: CpuTimer) -> None:
    array = np.arange(_LARGE + n, dtype="float32")
    _upload_parts([array[i : i + _LARGE] for i in range(n)], timed)


def record_descending_views(n: int, timed: CpuTimer) -> None:
    with gpuq.Scheduler([0]):
        table = gpuq.zeros((n, 8))
        with timed, gpuq.record() as graph:
            for i in reversed(range(n)):
                gpuq.fill(table[i][:4], i)  # with gaps, so that the ranges do not merge
        graph.replay()
        assert (_read(table) == np.outer(np.arange(n), [1] * 4 + [0] * 4)).all()


def scopes_start_successors(n: int, timed: CpuTimer) -> None:
    async def tick(i: int, latest: gpuq.Buffer, tasks: asyncio.TaskGroup) -> None:
        async with gpuq.scope("tick"):
            gpuq.fill(latest, i)
            if i < n:
                tasks.create_task(tick(i + 1, latest, tasks))
            await asyncio.sleep(0)

    async def chain(latest: gpuq.Buffer) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(tick(1, latest, tasks))

    with gpuq.Scheduler([0]):
        latest = gpuq.zeros(64)
        with timed:
            asyncio.run(chain(latest))
        assert (_read(latest) == n).all()


Case = Callable[[int, CpuTimer], None]

# With each one's n. Where jobs are held back, 10 n must stay below max_pending_jobs.
CASES: dict[Case, int] = {
    spill_partly_written: 200,
    spill_only_read: 200,
    overwrite_spoiled_rows: 400,
    download_columns: 400,
    download_tiles: 400,
    upload_one_array: 400,
    upload_windows: 400,
    record_descending_views: 6000,
    scopes_start_successors: 300,
}


def microseconds_each(case: Case, n: int, repeats: int) -> float:
    """The least of the runs, since other work on the machine only ever adds."""
    timers = [CpuTimer() for _ in range(repeats)]
    for timer in timers:
        case(n, timer)
    return min(timer.seconds for timer in timers) / n * 1e6


def main(argv: list[str] | None = None) -> int:
    known = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, and no verdict")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.cases if name not in known]:
        parser.error(f"there is no case {unknown[0]!r}. Choose from: {', '.join(known)}")
    logging.disable(logging.WARNING)
    gpuq.configure([0])  # keeps the driver loaded, between the cases' own schedulers

    print(f"{'case':<26}{'n':>6}{'µs at n':>10}{'at 10 n':>10}{'ratio':>8}")
    failed = False
    for name in args.cases or known:
        case = known[name]
        n, repeats = (_QUICK_N, 1) if args.quick else (CASES[case], _REPEATS)
        small, large = (microseconds_each(case, size, repeats) for size in (n, 10 * n))
        grows = not args.quick and large > MOST_RATIO * small
        failed |= grows
        verdict = f"  over {MOST_RATIO:g}" if grows else ""
        print(f"{name:<26}{n:>6}{small:>10.1f}{large:>10.1f}{large / small:>8.2f}{verdict}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

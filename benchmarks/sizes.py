"""A request (an array up, a kernel, the array down) at every size, beside CuPy and torch.

python -m benchmarks.sizes [--quick] [--alone] [--json FILE]
"""

import argparse
import asyncio
import importlib.util
import json
import statistics
import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import gpuq

from . import subject

Array = np.ndarray[Any, Any]
# Makes a blocking request for arrays of so many words, on a stream of its own.
Way = Callable[[int], Callable[[Array], None]]
Row = dict[str, float]

KIB, MIB = 1 << 10, 1 << 20
# Past each, gpuq moves an array in another way: into device memory, by the host's queue if it is
# written, and if it is only read, in pieces that bypass the cache, in chunks, and in pinned chunks.
THRESHOLDS = 64 * KIB, 128 * KIB, 256 * KIB, 2 * MIB, 4 * MIB, 32 * MIB
PICTURE = 600 * KIB  # about 224 x 224 x 3 float32
CLIENTS, THREADS = 32, 8
WINDOW = 0.05  # seconds for which a figure is measured, after a warm-up of half that
SAMPLES = 4099  # words of each array that are checked, spread over it

inc = gpuq.Kernel.load(Path(__file__).parent / "shaders" / "inc.comp")


def sizes(largest: int) -> list[int]:
    powers = [1 << bits for bits in range(10, 29)]
    every = sorted([*powers, *(each + 4 for each in THRESHOLDS), PICTURE])
    return [each for each in every if each <= largest]


def name_of(nbytes: int) -> str:
    unit, word = (MIB, "MiB") if nbytes >= MIB else (KIB, "KiB")
    return f"{nbytes // unit} {word}" + (f" + {nbytes % unit}" if nbytes % unit else "")


def cupy_way(staged: bool, words: int) -> Callable[[Array], None]:
    import cupy
    import cupyx

    stream, device = cupy.cuda.Stream(non_blocking=True), cupy.empty(words, "u4")
    kernel = cupy.ElementwiseKernel("", "uint32 x", "x += 1", "inc")
    host = cupyx.empty_pinned(words, "u4") if staged else None

    def request(array: Array) -> None:
        if staged:
            host[:] = array
        device.set(host if staged else array, stream)
        kernel(device, stream=stream)
        device.get(stream, out=host if staged else array)
        if staged:
            array[:] = host

    return request


def torch_way(staged: bool, words: int) -> Callable[[Array], None]:
    """Staged, it copies on all cores."""
    import torch

    stream, device = torch.cuda.Stream(), torch.empty(words, dtype=torch.int32, device="cuda")
    host = torch.empty(words, dtype=torch.int32, pin_memory=True) if staged else None

    def request(array: Array) -> None:
        tensor = torch.from_numpy(array.view("i4"))
        torch.cuda.set_stream(stream)
        device.copy_(host.copy_(tensor) if staged else tensor, non_blocking=True).add_(1)
        (host if staged else tensor).copy_(device)
        if staged:
            tensor.copy_(host)

    return request


class Checked:
    """Counts each array's requests, and finds at its end that each has added 1."""

    def __init__(self, who: str, arrays: list[Array]) -> None:
        self.who, self.arrays, self.counts = who, arrays, [0] * len(arrays)
        self.places = np.linspace(0, arrays[0].size - 1, SAMPLES).astype(int)
        self.before = [array[self.places] for array in arrays]

    def end(self) -> None:
        for array, before, count in zip(self.arrays, self.before, self.counts, strict=True):
            if (array[self.places] != before + count).any():
                sys.exit(f"{name_of(array.nbytes)}: the result of {self.who} is wrong.")


async def ours(array: Array) -> None:
    await gpuq.dispatch(inc, array, array.size, threads=array.size)


async def blocking(request: Callable[[Array], None], array: Array) -> None:
    request(array)


async def one_at_a_time(who: str, request: Callable[[Array], Awaitable[None]], x: Array) -> float:
    """The median, in µs."""
    checked = Checked(who, [x])
    for seconds, least in (WINDOW / 2, 1), (WINDOW, 3):
        times, end = [], perf_counter() + seconds
        while (began := perf_counter()) < end or len(times) < least:
            await request(x)
            times.append(perf_counter() - began)
        checked.counts[0] += len(times)
    checked.end()
    return statistics.median(times) * 1e6


async def our_clients(arrays: list[Array]) -> float:
    """Requests a second."""
    checked = Checked("gpuq", arrays)

    async def client(number: int, end: float) -> None:
        while True:
            await ours(arrays[number])
            checked.counts[number] += 1
            if perf_counter() > end:
                return

    for seconds in WINDOW / 2, WINDOW:
        began, before = perf_counter(), sum(checked.counts)
        await asyncio.gather(*(client(number, began + seconds) for number in range(CLIENTS)))
        rate = (sum(checked.counts) - before) / (perf_counter() - began)
    checked.end()
    return rate


def their_clients(who: str, way: Way, arrays: list[Array]) -> float:
    """Each thread serves its share of the clients in turn."""
    checked, requests = Checked(who, arrays), [way(arrays[0].size) for _ in range(THREADS)]

    def serve(end: float, thread: int) -> None:
        number = thread
        while True:
            requests[thread](arrays[number])
            checked.counts[number] += 1
            number = (number + THREADS) % CLIENTS
            if perf_counter() > end:
                return

    with ThreadPoolExecutor(THREADS) as pool:
        for seconds in WINDOW / 2, WINDOW:
            began, before = perf_counter(), sum(checked.counts)
            list(pool.map(partial(serve, began + seconds), range(THREADS)))
            rate = (sum(checked.counts) - before) / (perf_counter() - began)
    checked.end()
    return rate


async def measure(arrays: list[Array], pinned: Array, peers: dict[str, Any]) -> Row:
    """A peer has the quicker of two ways: straight from the array, or staged in pinned memory."""
    x = arrays[0]
    row = {
        "gpuq µs": await one_at_a_time("gpuq", ours, x),
        "pinned µs": await one_at_a_time("gpuq", ours, pinned),
        "gpuq /s": await our_clients(arrays),
    }
    for who, way in peers.items():
        ways = [partial(way, staged) for staged in (False, True)]
        times = [await one_at_a_time(who, partial(blocking, each(x.size)), x) for each in ways]
        row[f"{who} µs"] = min(times)
        row[f"{who} /s"] = max(their_clients(who, each, arrays) for each in ways)
    return row


def misses(rows: dict[int, Row]) -> Iterator[str]:
    for nbytes, row in rows.items():
        size, time, large = name_of(nbytes), row["gpuq µs"], nbytes >= 512 * KIB
        if "CuPy µs" in row:
            if (ratio := time / row["CuPy µs"]) > (0.8 if large else 1.2):
                yield f"{size} takes {ratio:.2f}x CuPy's time"
            if (ratio := row["gpuq /s"] / row["CuPy /s"]) < (2 if large else 1.5):
                yield f"{size} has {ratio:.2f}x CuPy's rate"
        least = min(each["gpuq µs"] for larger, each in rows.items() if larger >= nbytes)
        if time > 1.3 * least:
            yield f"{size} takes {time / least:.2f}x the time of a larger size"
        half = rows.get(1 << (nbytes.bit_length() - 2))
        if half and nbytes != PICTURE and time > 2.6 * half["gpuq µs"]:
            yield f"{size} takes {time / half['gpuq µs']:.2f}x the time of half its size"
        if nbytes == PICTURE and row["pinned µs"] >= 100:
            yield f"{size} takes {row['pinned µs']:.0f} µs when pinned"


async def sweep(largest: int, peers: dict[str, Any]) -> dict[int, Row]:
    words, rows = largest // 4, {}
    with ThreadPoolExecutor() as pool:
        wholes = list(pool.map(partial(np.arange, dtype="u4"), [words] * CLIENTS))
    pinned = gpuq.pinned(words, "u4")
    pinned[:] = wholes[0]
    for nbytes in sizes(largest):
        arrays = [whole[: nbytes // 4] for whole in wholes]
        rows[nbytes] = row = await measure(arrays, pinned[: nbytes // 4], peers)
        if len(rows) == 1:
            print(f"| size | {' | '.join(row)} |\n" + "|---" * (len(row) + 1) + "|")
        print(f"| {name_of(nbytes)} | {' | '.join(f'{each:.0f}' for each in row.values())} |")
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="up to 1 MiB, held to no target")
    parser.add_argument("--alone", action="store_true", help="with no peers")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    print(subject(quick=options.quick))
    ways = {} if options.alone else {"CuPy": cupy_way, "torch": torch_way}
    peers = {who: way for who, way in ways.items() if importlib.util.find_spec(who.lower())}
    print(f"{gpuq.current_device().name}. One request in µs, and {CLIENTS} clients' in a second.\n")
    reach = 4 * inc.local_size[0] * gpuq.current_device().info.limits.max_groups[0]
    rows = asyncio.run(sweep(min(MIB if options.quick else 256 * MIB, reach), peers))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    if options.quick:
        return 0
    missed = list(misses(rows))
    print("", *(f"MISSED: {each}" for each in missed), sep="\n")
    if not missed:
        print("All targets are met." if "CuPy" in peers else "No cliff. CuPy was not compared.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())

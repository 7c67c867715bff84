"""The example service's requests per second, beside the same service on CuPy, over loopback."""

import argparse
import asyncio
import contextlib
import http.client
import importlib.util
import json
import multiprocessing
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from . import subject

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "service.py"
HOST = "127.0.0.1"
WORDS, ROUNDS = 1024, 16
GENERATORS, CONNECTIONS = 2, 32  # processes, and connections in each
WARM_SECONDS = 1.0
PATIENCE = 60

SERVERS = {
    "gpuq": [str(EXAMPLE)],
    "CuPy, blocking the loop": ["-m", "benchmarks.service", "--cupy", "blocking"],
    "CuPy, polled": ["-m", "benchmarks.service", "--cupy", "polled"],
}


CUDA = """extern "C" __global__ void scramble(unsigned* x, unsigned n, unsigned rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned v = x[i];
    for (unsigned r = 0; r < rounds; r++) v = (v ^ (v >> 15)) * 1664525u + 1013904223u;
    x[i] = v;
}"""


def serve_on_cupy(port: int, polled: bool) -> None:
    """The example's own app, with its GPU work on two CUDA streams, the requests' urgent."""
    import cupy
    import uvicorn

    sys.path.insert(0, str(EXAMPLE.parent))  # any installed package named "examples" would win
    service = importlib.import_module(EXAMPLE.stem)
    kernel = cupy.RawKernel(CUDA, "scramble")
    urgent, idle = (cupy.cuda.Stream(non_blocking=True, priority=each) for each in (-1, 0))

    def launch(x: cupy.ndarray, rounds: int) -> None:
        kernel((-(-x.size // 256),), (256,), (x, np.uint32(x.size), np.uint32(rounds)))

    async def compute(words: np.ndarray, rounds: int, *_: object) -> np.ndarray:
        staged = np.frombuffer(cupy.cuda.alloc_pinned_memory(words.nbytes), "u4", words.size)
        staged[:] = words
        with urgent:
            x = cupy.empty(words.size, "u4")
            x.set(staged, urgent)
            launch(x, rounds)
            x.get(urgent, out=staged, blocking=not polled)
        if polled:
            event = urgent.record(cupy.cuda.Event(disable_timing=True))
            while not event.done:  # noqa: ASYNC110
                await asyncio.sleep(0)
        return staged

    async def background() -> None:
        while True:
            with idle:
                x = cupy.zeros(service.BACKGROUND_WORDS, "u4")
                for _ in range(16):
                    launch(x, service.STEP_ROUNDS)
            await asyncio.to_thread(idle.synchronize)
            service.counts["background"] += 16

    @contextlib.asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        await compute(np.zeros(1, "u4"), 1)
        task = asyncio.create_task(background())
        yield
        task.cancel()

    service.compute = compute
    service.app.router.lifespan_context = lifespan
    service.pending = lambda: 0  # asking gpuq would start a scheduler
    uvicorn.run(service.app, host=HOST, port=port, access_log=False)


async def exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes
) -> bytes:
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head)
    if not head.startswith(b"HTTP/1.1 200") or length is None:
        raise RuntimeError(f"the server answered {head.splitlines()[0]!r}")
    return await reader.readexactly(int(length[1]))


async def drive(port: int, seed: int, start: float, end: float) -> list[float]:
    """The latencies of one connection's requests that ended between `start` and `end`."""
    words = np.random.default_rng(seed).integers(2**32, size=WORDS, dtype="u4")
    head = f"POST /scramble?rounds={ROUNDS} HTTP/1.1\r\nHost: x\r\nContent-Length: {words.nbytes}"
    request = f"{head}\r\n\r\n".encode() + words.tobytes()
    for _ in range(ROUNDS):
        words = (words ^ (words >> 15)) * np.uint32(1664525) + np.uint32(1013904223)
    expected, latencies = words.tobytes(), []
    reader, writer = await asyncio.open_connection(HOST, port)
    with contextlib.closing(writer):
        while (began := time.monotonic()) < end:
            if await exchange(reader, writer, request) != expected:
                raise RuntimeError("the server gave a wrong result")
            if start <= (ended := time.monotonic()) < end:
                latencies.append(ended - began)
    return latencies


def generate(port: int, generator: int, seconds: float) -> list[float]:
    async def main() -> list[float]:
        start = time.monotonic() + WARM_SECONDS
        seeds = range(generator * CONNECTIONS, (generator + 1) * CONNECTIONS)
        drivers = asyncio.gather(*(drive(port, seed, start, start + seconds) for seed in seeds))
        return [each for one in await asyncio.wait_for(drivers, seconds + PATIENCE) for each in one]

    return asyncio.run(main())


def background_kernels(port: int) -> int:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as link:
        link.request("GET", "/stats")
        return int(json.load(link.getresponse())["background"])


@contextlib.contextmanager
def serving(arguments: list[str]) -> Iterator[int]:
    """Run a server, and give the port that it has picked."""
    with tempfile.NamedTemporaryFile() as stream:
        log, deadline = Path(stream.name), time.monotonic() + PATIENCE
        command = [sys.executable, *arguments, "--port", "0"]
        server = subprocess.Popen(command, stderr=stream, cwd=ROOT)
        try:
            while not (found := re.search(rf"http://{HOST}:(\d+) ", log.read_text())):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.05)
            yield int(found[1])
            server.send_signal(signal.SIGINT)
            server.wait(PATIENCE)
        finally:
            server.kill()
            server.wait()


def measure(arguments: list[str], seconds: float) -> str:
    spawn = multiprocessing.get_context("spawn")
    with serving(arguments) as port, ProcessPoolExecutor(GENERATORS, spawn) as pool:
        runs = [pool.submit(generate, port, each, seconds) for each in range(GENERATORS)]
        time.sleep(WARM_SECONDS)
        before, began = background_kernels(port), time.monotonic()
        latencies = np.concatenate([run.result() for run in runs])
        background = (background_kernels(port) - before) / (time.monotonic() - began)
    if not latencies.size:
        raise RuntimeError("no request was answered in time")
    median, p99 = np.percentile(latencies, [50, 99]) * 1e3
    return f"{latencies.size / seconds:.0f} | {median:.1f} | {p99:.1f} | {background:.0f}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each server")
    parser.add_argument("--cupy", choices=["blocking", "polled"], help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cupy:
        serve_on_cupy(options.port, options.cupy == "polled")
        return 0
    seconds = options.seconds
    if not 0 < seconds < float("inf"):
        parser.error("--seconds must be above 0")
    print(subject())
    sys.path.insert(0, str(ROOT))  # for the generators, which import this module and no gpuq
    print(f"{GENERATORS * CONNECTIONS} connections, {4 * WORDS} bytes each way\n")
    print("| server | requests/s | median ms | p99 ms | background kernels/s |")
    print("|---|---|---|---|---|")
    status = 0
    for name, arguments in SERVERS.items():
        if name != "gpuq" and importlib.util.find_spec("cupy") is None:
            print(f"| {name} | not installed |")
            continue
        try:
            print(f"| {name} | {measure(arguments, seconds)} |", flush=True)
        except (RuntimeError, OSError, EOFError, subprocess.TimeoutExpired) as error:
            print(f"| {name} | failed: {type(error).__name__}: {error} |", flush=True)
            status |= name == "gpuq"
    return status


if __name__ == "__main__":
    sys.exit(main())

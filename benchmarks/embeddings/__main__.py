"""The model and the service of examples/embeddings.py, with random weights, beside torch."""

import argparse
import asyncio
import base64
import contextlib
import importlib
import importlib.util
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from .. import subject
from ..service import HOST, PATIENCE, ROOT, exchange, serving
from .weights import embed_with_numpy, write_model

EXAMPLE = ROOT / "examples" / "embeddings.py"
GENERATORS, CONNECTIONS = 2, 32  # processes, and connections in each
WARM_SECONDS = 1.0
TOLERANCES = {"float32": 1e-4, "float16": 5e-3}
HAS_TORCH = all(importlib.util.find_spec(each) for each in ("torch", "transformers"))


def example():
    sys.path.insert(0, str(EXAMPLE.parent))  # any installed package named "examples" would win
    return importlib.import_module(EXAMPLE.stem)


def text_of(ids) -> str:
    return " ".join(f"w{each}" for each in ids)


def milliseconds(
    embed: Callable[[np.ndarray], np.ndarray], tokens: np.ndarray, wanted: np.ndarray, dtype: str
) -> float:
    """From token ids on the host to vectors on the host, one batch at a time."""
    np.testing.assert_allclose(
        embed(tokens)[-1], wanted, rtol=0, atol=TOLERANCES[dtype], err_msg=repr(embed)
    )
    times, end = [], time.perf_counter() + 0.4
    while (start := time.perf_counter()) < end or len(times) < 2:
        embed(tokens)
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 2 :]) * 1e3


def time_models(folder: Path, shapes: list[tuple[int, int]]) -> None:
    import gpuq

    print("| texts x tokens | gpuq, ms | torch | torch, CUDA graph | of torch | of the graph |")
    print("|---" * 6 + "|")
    for dtype in TOLERANCES:
        model = example().Model(str(folder), dtype)

        def ours(tokens: np.ndarray, model=model) -> np.ndarray:
            out = gpuq.empty((len(tokens), model.width))
            model.forward(gpuq.asarray(tokens), out)
            return gpuq.download(out).result()

        for shape in shapes:
            tokens = np.random.default_rng(0).integers(200, size=shape, dtype="int32")
            wanted, ways = embed_with_numpy(folder, text_of(tokens[-1])), [ours]
            if HAS_TORCH:
                from .on_torch import graphed, on_arrays, plain

                ways += [on_arrays(plain(folder, dtype)), on_arrays(graphed(folder, dtype, tokens))]
            times = [milliseconds(way, tokens, wanted, dtype) for way in ways]
            cells = [f"{each:.2f}" for each in times] + [f"{times[0] / t:.2f}x" for t in times[1:]]
            print(f"| {shape[0]} x {shape[1]}, {dtype} | {' | '.join(cells)} |", flush=True)


async def drive(port: int, text: str, wanted: np.ndarray, start: float, end: float) -> list[float]:
    """The latencies of one connection's requests that ended between `start` and `end`."""
    body = json.dumps({"input": text, "encoding_format": "base64"})
    head = "POST /v1/embeddings HTTP/1.1\r\nHost: x\r\nContent-Type: application/json"
    request, latencies = f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode(), []
    reader, writer = await asyncio.open_connection(HOST, port)
    with contextlib.closing(writer):
        while (began := time.monotonic()) < end:
            (item,) = json.loads(await exchange(reader, writer, request))["data"]
            if abs(np.frombuffer(base64.b64decode(item["embedding"]), "f4") - wanted).max() > 1e-4:
                raise RuntimeError("the server gave a wrong result")
            if start <= (ended := time.monotonic()) < end:
                latencies.append(ended - began)
    return latencies


def generate(port: int, cases: list[tuple[str, np.ndarray]], seconds: float) -> list[float]:
    async def main() -> list[float]:
        start = time.monotonic() + WARM_SECONDS
        chosen = [cases[each % len(cases)] for each in range(CONNECTIONS)]
        drivers = asyncio.gather(*(drive(port, *case, start, start + seconds) for case in chosen))
        return [each for one in await asyncio.wait_for(drivers, seconds + PATIENCE) for each in one]

    return asyncio.run(main())


def time_services(folder: Path, seconds: float) -> None:
    servers = {"gpuq": [str(EXAMPLE), "--model", str(folder)]}
    for way in ("blocking", "threaded") if HAS_TORCH else ():
        servers[f"torch, {way}"] = ["-m", __package__, "--serve", str(folder), way]
    cases = [
        (text := text_of(range(n, 2 * n)), embed_with_numpy(folder, text)) for n in (6, 11, 14, 22)
    ]
    print(f"\n{GENERATORS * CONNECTIONS} clients, each with one text of 6 to 22 tokens\n")
    print("| server | requests/s | median ms | p99 ms |\n" + "|---" * 4 + "|")
    sys.path.insert(0, str(ROOT))  # for the generators, which import this module and no gpuq
    generator = importlib.import_module(f"{__package__}.__main__").generate
    spawn = multiprocessing.get_context("spawn")
    for name, arguments in servers.items():
        with serving(arguments) as port, ProcessPoolExecutor(GENERATORS, spawn) as pool:
            runs = [pool.submit(generator, port, cases, seconds) for _ in range(GENERATORS)]
            latencies = np.concatenate([run.result() for run in runs])
        median, p99 = np.percentile(latencies, [50, 99]) * 1e3
        print(f"| {name} | {latencies.size / seconds:.0f} | {median:.1f} | {p99:.1f} |", flush=True)


def serve_on_torch(folder: str, way: str, port: int) -> None:
    """The example's own app and batching."""
    import uvicorn

    from .on_torch import move_to_torch

    model = example().Model(folder, "float32")
    move_to_torch(model, Path(folder), "float32", way == "threaded")
    uvicorn.run(example().service(model, folder, 30), host=HOST, port=port, access_log=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny model, held to no target")
    parser.add_argument("--only", choices=["model", "service"])
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve_on_torch(*options.serve, options.port)
        return
    print(subject(quick=options.quick), "\n")
    with tempfile.TemporaryDirectory() as name:
        write_model(folder := Path(name), *((32, 2, 1, 200, 16) if options.quick else ()))
        if options.only != "service":
            time_models(folder, [(2, 16)] if options.quick else [(1, 32), (8, 64), (32, 128)])
        if options.only != "model":
            time_services(folder, 1 if options.quick else 4)


if __name__ == "__main__":
    main()

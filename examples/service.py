"""A web service that runs a kernel for each request, beside a background job.

    python examples/service.py
    head -c 64 /dev/zero | curl --data-binary @- '127.0.0.1:8000/scramble?rounds=3' | od -tu4
    curl 127.0.0.1:8000/health
    curl 127.0.0.1:8000/metrics

The body is little-endian uint32s. Each goes `rounds` times through a random number generator.
The header X-Tenant says whose request it is, and `timeout` how many seconds it may take.

    429  refused at once: it could not end in time, and its tenant has other requests in progress
    503  refused at once for other tenants' work, or the GPU failed. Both come with Retry-After
    504  admitted, but it ran out of time
"""

import argparse
import asyncio
import contextlib
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated

import numpy as np
import uvicorn
from fastapi import FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

import gpuq

MAX_BYTES = 1 << 20
MAX_ROUNDS = 100_000
MAX_SECONDS = 60.0
STEP_ROUNDS = 1000  # in one dispatch: slices divide a large grid, but not a long loop
GRAPH_STEPS = 10
BATCH_WORDS = 1 << 16
BACKGROUND_WORDS = 1 << 12
CLIENT_GONE = 499

scramble = gpuq.Kernel(
    """#version 450
    layout(local_size_x = 256) in;
    layout(binding = 0) buffer X { uint x[]; };
    layout(push_constant) uniform P { uint n; uint rounds; };
    void main() {
        uint i = gl_GlobalInvocationID.x;
        if (i >= n) return;
        uint v = x[i];
        for (uint r = 0u; r < rounds; r++) v = (v ^ (v >> 15)) * 1664525u + 1013904223u;
        x[i] = v;
    }""",
    name="scramble",
)
counts: Counter[str] = Counter(served=0, refused=0, late=0, shed=0, background=0)
in_progress: Counter[str] = Counter()  # by tenant


@gpuq.batched(
    max_wait=0,  # with a cap, batches grow by themselves once the GPU is busy
    concurrency=2,
    key=lambda request: request[1],
    cost=lambda request: request[0].size,
    max_cost=BATCH_WORDS,
    max_queue=256,
)
async def compute_small(requests: list[tuple[np.ndarray, int]]) -> list[np.ndarray]:
    arrays, rounds = [words for words, _ in requests], requests[0][1]
    joined = np.concatenate(arrays)
    await gpuq.dispatch(scramble, joined, joined.size, rounds, threads=joined.size)
    return np.split(joined, np.cumsum([words.size for words in arrays[:-1]], dtype=int))


@gpuq.recorded(by="shape")
def many_steps(x: gpuq.Buffer) -> None:
    for _ in range(GRAPH_STEPS):
        gpuq.dispatch(scramble, x, x.size, STEP_ROUNDS, threads=x.size)


async def compute_large(words: np.ndarray, rounds: int) -> np.ndarray:
    x = gpuq.zeros(1 << (words.size - 1).bit_length(), "uint32")  # few shapes need few graphs
    gpuq.upload(words, out=x[: words.size])
    replays, rest = divmod(rounds, GRAPH_STEPS * STEP_ROUNDS)
    for _ in range(replays):
        many_steps(x)
    for done in range(0, rest, STEP_ROUNDS):
        gpuq.dispatch(scramble, x, x.size, min(STEP_ROUNDS, rest - done), threads=x.size)
    return await gpuq.download(x[: words.size])


async def compute(words: np.ndarray, rounds: int, tenant: str, seconds: float) -> np.ndarray:
    """If this is cancelled or late, the scope drops whatever the GPU has not been sent yet."""
    small = rounds <= STEP_ROUNDS and words.size <= BATCH_WORDS // 8
    # A cost is learnt for each name, so requests of one name should cost about the same.
    name = "small" if small else f"large {(words.size * rounds).bit_length() // 2}"
    async with gpuq.scope(name, tenant=f"client {tenant}", timeout=seconds):
        return await (compute_small((words, rounds)) if small else compute_large(words, rounds))


async def background() -> None:
    """Stands for indexing or training: it takes the GPU time that requests leave."""
    while True:
        try:
            async with gpuq.scope("background", priority="low"):
                x = gpuq.zeros(BACKGROUND_WORDS, "uint32")
                for _ in range(16):
                    gpuq.dispatch(scramble, x, x.size, STEP_ROUNDS, threads=x.size)
            counts["background"] += 16
        except gpuq.GpuqError:
            logging.getLogger(__name__).exception("The background job failed, and starts again.")
            await asyncio.sleep(1)


def pending() -> int:
    return gpuq.stats().pending


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # A `with Scheduler()` here would be current in this task alone, not in the requests' tasks.
    scheduler = gpuq.configure()
    provider = MeterProvider([PrometheusMetricReader()])
    gpuq.telemetry.instrument(meter_provider=provider)
    await scramble.prepare()
    for _ in range(2):  # a new name admits only a few at once, and a first run may be slow
        await compute(np.zeros(1, "uint32"), 1, "", MAX_SECONDS)
    task = asyncio.create_task(background())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(scheduler.close)
        gpuq.telemetry.uninstrument()
        provider.shutdown()


app = FastAPI(lifespan=lifespan)


async def read_words(request: Request) -> np.ndarray:
    """Counts the body as it comes, since a client need not declare its length."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise HTTPException(413, f"The body is over {MAX_BYTES} bytes. Send it in parts.")
    if not body or len(body) % 4:
        raise HTTPException(400, f"The body has {len(body)} bytes. Send one or more uint32s.")
    return np.frombuffer(body, "<u4")


@app.post("/scramble")
async def serve(
    request: Request,
    rounds: Annotated[int, Query(ge=1, le=MAX_ROUNDS)] = 1,
    seconds: Annotated[float, Query(gt=0, le=MAX_SECONDS, alias="timeout")] = MAX_SECONDS,
    # A real service would take this from the client's credentials, and not on trust.
    x_tenant: Annotated[str, Header(max_length=64)] = "",
) -> Response:
    work = asyncio.create_task(compute(await read_words(request), rounds, x_tenant, seconds))
    # The server does not cancel a handler whose client has gone. But once the body is read, the
    # only message left to receive is the disconnect.
    gone = asyncio.create_task(request.receive())
    in_progress[x_tenant] += 1
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        abandoned = work.cancel()
        in_progress[x_tenant] -= 1
        if not in_progress[x_tenant]:
            del in_progress[x_tenant]
    if abandoned:
        raise ClientDisconnect
    content = work.result().tobytes()
    counts["served"] += 1
    return Response(content, media_type="application/octet-stream")


@app.get("/health")
async def health() -> dict[str, str]:
    """A job goes ahead of all the clients' work, so this fails for a sick GPU, not a busy one."""
    async with gpuq.scope("health", priority="high", tenant="health", timeout=5):
        await gpuq.dispatch(scramble, np.zeros(1, "uint32"), 1, 1, threads=1)
    return {"status": "ok"}


@app.get("/stats")
async def stats() -> dict[str, int]:
    return {**counts, "pending": pending()}


@app.get("/metrics")
def metrics() -> Response:
    """For Prometheus. A plain function runs on a thread, so collecting holds up no request."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@app.exception_handler(ClientDisconnect)
async def shed(request: Request, error: ClientDisconnect) -> Response:
    counts["shed"] += 1
    return Response(status_code=CLIENT_GONE)


@app.exception_handler(gpuq.OverloadedError)
async def refuse(request: Request, error: gpuq.OverloadedError) -> Response:
    counts["refused"] += 1
    status = 429 if request.headers.get("x-tenant", "") in in_progress else 503
    headers = {"Retry-After": str(math.ceil(error.retry_after))}
    return JSONResponse({"detail": "There is too much work. Try again later."}, status, headers)


@app.exception_handler(gpuq.DeadlineError)
async def late(request: Request, error: gpuq.DeadlineError) -> Response:
    counts["late"] += 1
    return JSONResponse({"detail": "The request ran out of time."}, 504)


@app.exception_handler(gpuq.GpuqError)
async def unavailable(request: Request, error: gpuq.GpuqError) -> Response:
    """A lost device reopens on its next use, so the client may simply try again."""
    logging.getLogger(__name__).error("A request failed: %s", error)
    return JSONResponse({"detail": "The GPU failed. Try again."}, 503, {"Retry-After": "1"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a kernel over HTTP.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    options = parser.parse_args()
    uvicorn.run(app, host=options.host, port=options.port, access_log=False)

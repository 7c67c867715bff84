"""A web service that runs a kernel for each request, beside a background job.

    python examples/service.py
    head -c 64 /dev/zero | curl --data-binary @- '127.0.0.1:8000/scramble?rounds=3' | od -tu4
    curl 127.0.0.1:8000/stats

The body is little-endian uint32s. Each goes `rounds` times through a random number generator.
"""

import argparse
import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

import gpuq

MAX_BYTES = 1 << 20
MAX_ROUNDS = 100_000
STEP_ROUNDS = 1000  # in one dispatch: what has been sent can be neither overtaken nor dropped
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
counts: Counter[str] = Counter(served=0, shed=0, background=0)


async def compute(words: np.ndarray, rounds: int) -> np.ndarray:
    """If this is cancelled, the scope drops whatever the GPU has not been sent yet."""
    async with gpuq.scope("request"):
        if rounds <= STEP_ROUNDS:
            await gpuq.dispatch(scramble, words, words.size, rounds, threads=words.size)
            return words
        x = await gpuq.upload(words)
        for done in range(0, rounds, STEP_ROUNDS):
            gpuq.dispatch(scramble, x, x.size, min(STEP_ROUNDS, rounds - done), threads=x.size)
        return await gpuq.download(x)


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
    await scramble.prepare()
    task = asyncio.create_task(background())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(scheduler.close)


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
    request: Request, rounds: Annotated[int, Query(ge=1, le=MAX_ROUNDS)] = 1
) -> Response:
    work = asyncio.create_task(compute(await read_words(request), rounds))
    # The server does not cancel a handler whose client has gone. But once the body is read, the
    # only message left to receive is the disconnect.
    gone = asyncio.create_task(request.receive())
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        abandoned = work.cancel()
    if abandoned:
        raise ClientDisconnect
    content = work.result().tobytes()
    counts["served"] += 1
    return Response(content, media_type="application/octet-stream")


@app.get("/stats")
async def stats() -> dict[str, int]:
    return {**counts, "pending": pending()}


@app.exception_handler(ClientDisconnect)
async def shed(request: Request, error: ClientDisconnect) -> Response:
    counts["shed"] += 1
    return Response(status_code=CLIENT_GONE)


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

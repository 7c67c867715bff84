"""Keeps one Dask worker running for each GPU, each in a process of its own."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import AsyncIterator, Sequence
from typing import Any

from distributed import Nanny, Security, Worker
from distributed.comm.core import connect

from gpuq._cluster import terms
from gpuq._cluster.worker import Gpu, WorkerWithoutHttp
from gpuq._errors import GpuqError

LOOPBACK = "127.0.0.1"


@contextlib.asynccontextmanager
async def workers(
    address: str,
    devices: Sequence[int],
    *,
    concurrency: int,
    host: str | None = None,
    name: str | None = None,
    log: str | None = None,
    security: Security | None = None,
    dashboard: str | None = None,
) -> AsyncIterator[list[Nanny]]:
    """Gives the nannies, once every worker has joined. A nanny restarts a worker that dies.

    With no `host`, Dask listens on the address by which this machine reaches the scheduler.
    """
    name = name or f"{socket.gethostname()}-{os.getpid()}"
    nannies = [
        Nanny(
            address,
            name=f"{name}-{number}",
            host=host,
            security=security,
            worker_class=WorkerWithoutHttp if dashboard is None else Worker,
            dashboard=dashboard is not None,
            dashboard_address=dashboard or f"{LOOPBACK}:0",
            nthreads=concurrency,
            resources={terms.resource(): concurrency},
            plugins=(Gpu(device, log),),
            memory_limit=0,  # Dask would take spilled buffers for a leak, and kill the worker
            silence_logs=logging.WARNING,
        )
        for number, device in enumerate(devices)
    ]
    try:
        starts = [nanny.start() for nanny in nannies]
        ends = await asyncio.gather(*starts, return_exceptions=True)
        for nanny, end in zip(nannies, ends, strict=True):
            if isinstance(end, BaseException):
                raise GpuqError(f"Worker {nanny.name} could not start: {root_cause(end)}") from end
        yield nannies
    finally:
        await asyncio.gather(
            *(nanny.close() for nanny in reversed(nannies)), return_exceptions=True
        )


async def reach(address: str, arguments: dict[str, Any], seconds: float) -> None:
    """Raise unless a Dask server answers there. Dask would wait for ever for its greeting."""
    try:
        async with asyncio.timeout(seconds + 1):
            comm = await connect(address, timeout=seconds, **arguments)
            await comm.close()
    except Exception as error:
        raise GpuqError(
            f"No Dask scheduler answered at {address} within {seconds:g} s: {root_cause(error)}. "
            "Check that it is running, and that its address and TLS settings are these."
        ) from error


def root_cause(error: BaseException) -> str:
    """Dask wraps errors in others that say less."""
    while error.__cause__ is not None and not isinstance(error, GpuqError | TimeoutError):
        error = error.__cause__
    return str(error).rstrip(".") or type(error).__name__

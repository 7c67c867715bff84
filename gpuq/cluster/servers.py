"""What runs in each of `processes`: one Dask worker, or the scheduler of a local cluster.

Its arguments are its role, a pipe and its settings. It writes its address or its error to the pipe,
as a line of JSON. Any status but `protocol.CLOSED` means that it wants restarting.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import dask
from distributed import Scheduler, Security, Worker
from distributed.comm.addressing import get_address_host, unparse_host_port
from distributed.utils import get_ip

from gpuq._errors import ArgumentError, GpuqError
from gpuq.cluster import protocol
from gpuq.cluster.contact import reach, root_cause
from gpuq.cluster.runner import Runner
from gpuq.cluster.worker import Gpu
from gpuq.log.sinks import LogSink

_NO_DASHBOARD = f"{protocol.LOOPBACK}:0"


class WithoutHttp:
    """Dask's servers open an HTTP port even with the dashboard off, and TLS does not guard that."""

    def start_http_server(self, *args: Any, **keywords: Any) -> None:
        pass


class SchedulerWithoutHttp(WithoutHttp, Scheduler):
    pass


class WorkerWithoutHttp(WithoutHttp, Worker):
    pass


@contextlib.asynccontextmanager
async def scheduler() -> AsyncIterator[Scheduler]:
    dask.config.set({"distributed.admin.low-level-log-length": 0})  # or it keeps old items
    async with SchedulerWithoutHttp(
        host=protocol.LOOPBACK,
        port=0,
        protocol="tcp://",
        dashboard=False,
        dashboard_address=_NO_DASHBOARD,
    ) as server:
        yield server


@contextlib.asynccontextmanager
async def worker(
    address: str,
    *,
    name: str,
    device: int,
    concurrency: int,
    wait: float,
    host: str | None,
    log: str | None,
    tls: dict[str, str] | None = None,
    dashboard: str | None = None,
) -> AsyncIterator[Worker]:
    """With no `host`, it listens on the address by which this machine reaches the scheduler."""
    security = _security(address, tls or {})
    await reach(address, security.get_connection_args("worker"), wait)
    LogSink.worker = name
    runner = Runner(name, device, log and log.replace("{worker}", name))
    gpu = Gpu(runner)
    try:
        async with (WorkerWithoutHttp if dashboard is None else Worker)(
            address,
            name=name,
            host=host or _facing(address),
            security=security,
            dashboard=dashboard is not None,
            dashboard_address=dashboard or _NO_DASHBOARD,
            nthreads=concurrency,
            resources={protocol.resource(): concurrency},
            plugins=(gpu,),
            memory_limit=0,  # Dask would take spilled buffers for a leak, and pause the worker
            death_timeout=wait,
        ) as server:
            yield server
    finally:
        runner.close()
    if gpu.broken:
        sys.exit(1)


def _facing(address: str) -> str:
    """This machine's address on the route to the scheduler. Dask's default is every interface."""
    return unparse_host_port(get_ip(get_address_host(address)))


def _security(address: str, tls: dict[str, str]) -> Security:
    security = Security(**tls)
    try:
        context = security.get_listen_args("worker")["ssl_context"]
    except OSError as error:
        raise ArgumentError(
            f"The TLS files {', '.join(tls.values())} cannot be used: {error.strerror or error}."
        ) from None
    if context is None and address.startswith("tls://"):
        raise ArgumentError(f"{address} needs --tls-ca-file, --tls-cert and --tls-key.")
    return security


async def _serve(role: str, pipe: int, lifeline: int, settings: dict[str, Any]) -> None:
    """Cancelled by SIGTERM, or by the end of `lifeline`."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def stop() -> None:
        if not task.cancelling():
            task.cancel()

    def follow_parent() -> None:
        os.read(lifeline, 1)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(stop)

    def answer(**fields: str) -> None:
        with contextlib.suppress(OSError):  # the parent has gone
            os.write(pipe, json.dumps(fields).encode() + b"\n")

    loop.add_signal_handler(signal.SIGTERM, stop)
    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        async with scheduler() if role == "scheduler" else worker(**settings) as server:
            answer(address=server.address)
            await server.finished()  # type: ignore[no-untyped-call]
    except GpuqError as error:
        answer(error=str(error))
    except Exception as error:
        answer(error=f"The Dask {role} could not start: {root_cause(error)}.")


def main() -> NoReturn:
    role, pipe, settings = sys.argv[1:]
    os.set_inheritable(int(pipe), False)
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:  # or `fn`, and what it starts, would block on reading input
        os.dup2(nothing.fileno(), 0)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    status = protocol.CLOSED
    try:
        asyncio.run(_serve(role, int(pipe), lifeline, json.loads(settings)))
    except asyncio.CancelledError:  # a parent that did not ask for this will start another
        status = 128 + signal.SIGTERM
    except SystemExit:
        status = 1
    sys.stdout.flush()
    os._exit(status)  # an orderly exit would wait for any thread that `fn` has left blocked

"""Add this machine's GPUs to a Dask cluster, for gpuq.cluster.map.

Each selected device gets one worker process, which is restarted if it dies.
Ctrl-C or SIGTERM hands their items back and ends them, as does the end of the
scheduler.

Whoever can reach a Dask port can run any code as you. Keep the ports on a
network that you trust, or use TLS.

examples:
  gpuq worker tcp://10.0.0.1:8786
  gpuq worker tcp://10.0.0.1:8786 --device 0,1 --log 'jobs-{worker}.jsonl'
  gpuq worker tls://10.0.0.1:8786 --host 10.0.0.2 --tls-ca-file ca.pem \\
      --tls-cert worker.pem --tls-key worker.key
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import re
import signal
from typing import TYPE_CHECKING

from gpuq import ArgumentError
from gpuq._cli import files, options, output
from gpuq._cluster import local, terms
from gpuq._device import DeviceInfo
from gpuq._map import ITEMS_PER_DEVICE

if TYPE_CHECKING:
    from distributed import Security

_WAIT_SECONDS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", metavar="ADDRESS", help="the Dask scheduler's")
    parser.add_argument(
        "--device", help="indices, UUIDs or parts of names, with commas; a repeat adds a worker"
    )
    parser.add_argument(
        "--host", help="the address to listen on (default: the one that faces the scheduler)"
    )
    parser.add_argument("--name", help="workers are NAME-0, NAME-1 (default: host name and pid)")
    parser.add_argument(
        "--concurrency",
        metavar="N",
        type=options.positive,
        default=ITEMS_PER_DEVICE,
        help="items in progress on each worker (default: %(default)s)",
    )
    parser.add_argument(
        "--log", metavar="FILE", help="append a job log; {worker} in FILE gives each its own"
    )
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=options.positive,
        default=_WAIT_SECONDS,
        help="for the scheduler to answer (default: %(default)s)",
    )
    parser.add_argument(
        "--dashboard-address", metavar="HOST:PORT", help="serve Dask's HTTP pages (default: none)"
    )
    tls = parser.add_argument_group("TLS, by default from Dask's configuration")
    tls.add_argument("--tls-ca-file", metavar="FILE", help="the authority that peers must be from")
    tls.add_argument("--tls-cert", metavar="FILE", help="this machine's certificate")
    tls.add_argument("--tls-key", metavar="FILE", help="its key, unless the certificate holds it")


def execute(args: argparse.Namespace) -> None:
    terms.require_dask()
    given = {
        "tls_ca_file": args.tls_ca_file,
        "tls_worker_cert": args.tls_cert,
        "tls_worker_key": args.tls_key,
    }
    tls = {name: path for name, path in given.items() if path is not None}
    address = terms.scheduler_address(args.address, "tls" if tls else "tcp")
    if tls and address.startswith("tcp://"):
        raise ArgumentError(f"{address} is not encrypted, but TLS was asked for. Write tls://.")
    host = None if args.host is None else _host(args.host)
    if args.name is not None and not re.fullmatch(r"[\w.-]+", args.name):
        raise ArgumentError(f"--name is {args.name!r}. Use letters, digits, '.', '_' and '-'.")
    security = _security(address, tls)
    log, infos = local.log_path(args.log), local.chosen(args.device)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    with contextlib.suppress(asyncio.CancelledError):  # by a signal
        asyncio.run(_serve(args, address, host, security, log, infos))


def _host(text: str) -> str:
    bare = text.strip("[]")
    if terms.is_wildcard(bare) or bare.count(":") == 1 or "/" in bare:
        raise ArgumentError(
            f"--host is {text!r}, but must be one address or name of this machine, with no port. "
            "Leave it out for the address that faces the scheduler."
        )
    return f"[{bare}]" if ":" in bare else bare


def _security(address: str, tls: dict[str, str]) -> Security:
    from distributed import Security

    security = Security(**tls)
    try:
        context = security.get_listen_args("worker")["ssl_context"]
    except OSError as error:
        raise ArgumentError(
            f"The TLS files {', '.join(tls.values())} cannot be used: {files.reason(error)}."
        ) from None
    if context is None and address.startswith("tls://"):
        raise ArgumentError(f"{address} needs --tls-ca-file, --tls-cert and --tls-key.")
    return security


async def _serve(
    args: argparse.Namespace,
    address: str,
    host: str | None,
    security: Security,
    log: str | None,
    infos: list[DeviceInfo],
) -> None:
    from gpuq._cluster import service

    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def stop() -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)  # a second signal does not wait
        task.cancel()

    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, stop)
    arguments = security.get_connection_args("worker")
    await service.reach(address, arguments, args.wait)
    async with service.workers(
        address,
        [info.index for info in infos],
        concurrency=args.concurrency,
        host=host,
        name=args.name,
        log=log,
        security=security,
        dashboard=args.dashboard_address,
    ) as nannies:
        for nanny, info in zip(nannies, infos, strict=True):
            output.show(f"worker {nanny.name}: {info.name}, at {nanny.worker_address}")
        for nanny in nannies:
            await nanny.finished()
    output.show("Every worker has been closed.")

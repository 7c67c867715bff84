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
import contextlib
import os
import re
import signal
import socket
from collections.abc import Iterator
from typing import NoReturn

from gpuq import ArgumentError, GpuqError
from gpuq.cli import options, output
from gpuq.cluster import launcher, protocol
from gpuq.cluster.processes import WorkerProcesses, require_posix
from gpuq.tasks.map import ITEMS_PER_DEVICE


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
        default=protocol.JOIN_SECONDS,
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
    require_posix()
    protocol.require_dask()
    given = {
        "tls_ca_file": args.tls_ca_file,
        "tls_worker_cert": args.tls_cert,
        "tls_worker_key": args.tls_key,
    }
    tls = {name: path for name, path in given.items() if path is not None}
    address = protocol.scheduler_address(args.address, "tls" if tls else "tcp")
    if tls and address.startswith("tcp://"):
        raise ArgumentError(f"{address} is not encrypted, but TLS was asked for. Write tls://.")
    host = None if args.host is None else _host(args.host)
    if args.name is not None and not re.fullmatch(r"[\w.-]+", args.name):
        raise ArgumentError(f"--name is {args.name!r}. Use letters, digits, '.', '_' and '-'.")
    name = args.name or f"{socket.gethostname()}-{os.getpid()}"
    shared = {
        "address": address,
        "concurrency": args.concurrency,
        "wait": args.wait,
        "host": host,
        "log": launcher.log_path(args.log),
        "tls": tls,
        "dashboard": None if args.dashboard_address is None else _dashboard(args.dashboard_address),
    }
    infos = {f"{name}-{number}": info for number, info in enumerate(launcher.chosen(args.device))}
    workers = WorkerProcesses(
        [{**shared, "name": name, "device": infos[name].index} for name in infos]
    )
    with _until_signalled():
        try:
            for name, place in zip(infos, workers.start(), strict=True):
                output.show(f"worker {name}: {infos[name].name}, at {place}")
            if not workers.wait():
                raise GpuqError("No worker is left, and not all were closed. See the warnings.")
            output.show("Every worker has been closed.")
        finally:
            workers.stop()


def _host(text: str) -> str:
    bare = text.strip("[]")
    if protocol.is_wildcard(bare) or bare.count(":") == 1 or "/" in bare:
        raise ArgumentError(
            f"--host is {text!r}, but must be one address or name of this machine, with no port. "
            "Leave it out for the address that faces the scheduler."
        )
    return f"[{bare}]" if ":" in bare else bare


def _dashboard(text: str) -> str:
    """Given no host, Dask would serve on every interface."""
    match = re.fullmatch(r"[\w.-]+:([0-9]{1,5})", text)
    if match is None or int(match[1]) >= 1 << 16:
        raise ArgumentError(
            f"--dashboard-address is {text!r}, but must be a host and a port, as in 127.0.0.1:8790."
        )
    return text


class _Stopped(BaseException):
    pass


@contextlib.contextmanager
def _until_signalled() -> Iterator[None]:
    """The first SIGINT or SIGTERM leaves the block. A second ends the process."""

    def stop(*_: object) -> NoReturn:
        for number in before:
            signal.signal(number, signal.SIG_DFL)
        raise _Stopped

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with contextlib.suppress(_Stopped):
            for number in before:
                signal.signal(number, stop)
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

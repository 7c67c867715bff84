"""What clients and workers agree on: names, addresses, and who can work for whom."""

from __future__ import annotations

import functools
import importlib.util
import ipaddress
import socket
import sys
from importlib import metadata

from gpuq._errors import ArgumentError, UnsupportedError

# Of the payloads and keys. Raise it with any change to them.
PROTOCOL = 2
LOOPBACK = "127.0.0.1"
FAMILY = "gpuq/"
ITEM, FUNCTION = "gpuqitem", "gpuqfn"
# Long enough to restart a worker, and short enough not to pass for a hang.
WAIT_SECONDS = 10.0
# For a worker to reach its scheduler, which may be starting too.
JOIN_SECONDS = 30
# The exit status of a server that wants no restart. Not 0, with which a library may end a worker.
CLOSED = 93


def require_dask() -> None:
    if importlib.util.find_spec("distributed") is None:
        raise UnsupportedError(
            "A cluster needs Dask distributed, which is not installed. "
            "Run: pip install 'gpuq-vulkan[cluster]'"
        )


@functools.cache
def resource() -> str:
    """The Dask resource that a worker offers and an item takes.

    Functions travel as bytecode, and kernels as gpuq's private state, so the name holds both
    versions. An item then never reaches a worker that would misread it.
    """
    try:
        version = metadata.version("gpuq-vulkan")
    except metadata.PackageNotFoundError:
        version = "source"
    return f"{FAMILY}{version}/protocol{PROTOCOL}/python{sys.version_info[0]}.{sys.version_info[1]}"


def key(kind: str, call: str, number: int) -> str:
    return f"{kind}-{call}-{number}"


def parse_key(key: object) -> tuple[str, str] | None:
    """The kind and the call of one of our keys. Workers also see other people's."""
    parts = key.split("-") if isinstance(key, str) else []
    return (parts[0], parts[1]) if len(parts) == 3 and parts[0] in (ITEM, FUNCTION) else None


def scheduler_address(text: str, scheme: str = "tcp") -> str:
    """`text` in full. Dask would take some mistakes for a wish to start a cluster of its own."""
    given, separator, location = text.strip().rpartition("://")
    host, _, port = location.rpartition(":")
    numbered = port.isascii() and port.isdecimal() and 0 < int(port[:6]) < 1 << 16
    if given == "inproc" or not numbered or is_wildcard(host):
        raise ArgumentError(
            f"{text!r} is not the address of a Dask scheduler that other processes can reach. "
            "Give its host and port, as in tcp://10.0.0.1:8786."
        )
    return f"{given if separator else scheme}://{location}"


def is_wildcard(host: str) -> bool:
    """Whether it stands for every interface. Dask then asks for a route to a public DNS server."""
    host = host.strip().strip("[]")
    try:
        return not host or not any(socket.inet_aton(host))  # which also reads "0" and "0.0"
    except (OSError, ValueError):
        pass
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False

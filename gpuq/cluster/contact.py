"""First contact with a scheduler, and what to say when Dask fails."""

from __future__ import annotations

import asyncio
from typing import Any

from distributed.comm.core import connect

from gpuq._errors import GpuqError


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

"""Functions for workers to run, and files as the way to hear from them."""

import os
import time

import anyio
import numpy as np
from support import kernel

import gpuq

PATIENCE = 60  # seconds after which a wait counts as a hang
# What keeps Dask from opening, or looking for, anything but loopback.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

INCREMENT = kernel("x[i] += 1u;", name="inc")
ADD = kernel("y[i] += x[i];", buffers="uint x, uint y", name="add")


async def successor(item):
    x = np.array([item], "u4")
    await gpuq.dispatch(INCREMENT, x, 1, threads=1)
    return int(x[0])


async def same(item):
    return item


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)


def block_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("it never happened")
        time.sleep(0.01)


def marks(folder, kind):
    """The names that `mark` has left."""
    return {path.suffix[1:] for path in folder.glob(f"{kind}.*")}


def mark(folder, kind, name=""):
    (folder / f"{kind}.{name or 'x'}").touch()


async def meet(folder, count):
    """Wait until `count` workers have come here, so that no one of them can take every item."""
    mark(folder, "worker", str(os.getpid()))
    await until(lambda: len(marks(folder, "worker")) >= count)

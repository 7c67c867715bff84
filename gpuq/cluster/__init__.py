"""`map` and `imap` over the GPUs of many machines, through Dask distributed.

    results = await gpuq.cluster.map("tcp://10.0.0.1:8786", fn, items)

`gpuq worker ADDRESS` adds a machine's GPUs to a cluster, and `local` starts one on this machine.
They need the extra `cluster`.
"""

from __future__ import annotations

import importlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from gpuq.cluster import protocol
from gpuq.cluster.launcher import local
from gpuq.tasks.map import Item, Result, Results, as_block, collect, running

if TYPE_CHECKING:
    from distributed import Client

    from gpuq.cluster.run import ClusterRun

__all__ = ["imap", "local", "map"]


def __dir__() -> list[str]:
    return __all__


async def map(
    client: Client | str,
    fn: Callable[[Item], Awaitable[Result]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    progress: bool = False,
    wait: float = protocol.WAIT_SECONDS,
) -> list[Result]:
    """Await `fn(item)` for every item on a cluster's workers, and list the results in order.

    `fn`, the items and the results are pickled, kernels, buffers and images included. What `fn`
    closes over reaches each worker once, and is read-only there. The first error cancels the rest,
    and is raised with its traceback and a note naming its item. If a worker dies or loses its
    device, `fn` runs again for its items.

    Args:
        client: A Dask client, synchronous or not, or a scheduler's address.
        progress: Show a progress bar on stderr.
        wait: The seconds that the scheduler may take to answer, or items may be without any GPU
            worker, before that is an error.
    """
    run = await _start(client, fn, items, False, wait)
    async with run.connected():
        return await collect(run, progress)


@as_block
async def imap(
    client: Client | str,
    fn: Callable[[Item], Awaitable[Result]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    ordered: bool = True,
    progress: bool = False,
    wait: float = protocol.WAIT_SECONDS,
) -> AsyncIterator[AsyncIterator[Result]]:
    """Like `map`, but gives the results as they come, in bounded memory. `items` may be endless.

        async with gpuq.cluster.imap(client, fn, items) as results:
            async for result in results: ...

    With `ordered=False`, results come as they finish. Leaving the block cancels what is left.
    """
    run = await _start(client, fn, items, ordered, wait)
    async with run.connected(), running(run, progress):
        yield Results(run)


async def _start(
    client: Client | str,
    fn: Callable[[Item], Awaitable[Result]],
    items: Iterable[Item] | AsyncIterable[Item],
    ordered: bool,
    wait: float,
) -> ClusterRun[Item, Result]:
    import anyio

    protocol.require_dask()
    # Dask takes a second to import, which the caller's loop must not wait for.
    await anyio.to_thread.run_sync(importlib.import_module, "gpuq.cluster.run")
    from gpuq.cluster.run import ClusterRun

    return ClusterRun(client, fn, items, ordered, wait)

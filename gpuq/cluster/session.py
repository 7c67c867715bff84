"""One call's connection to a Dask scheduler. All of it runs on the link's loop."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
from collections import defaultdict, deque
from collections.abc import Coroutine
from typing import Any, TypeVar

import dask
from distributed import Client, Future, KilledWorker, Security

from gpuq._errors import GpuqError
from gpuq.cluster import protocol
from gpuq.cluster.contact import reach, root_cause
from gpuq.cluster.replies import Failure, Reply, Success
from gpuq.cluster.serialize import Payload
from gpuq.cluster.worker import run_item

T = TypeVar("T")

# Dask's own limit for connecting, and for a peer's silence.
_SILENCE_SECONDS = 30.0
# However short the call's `wait`, a scheduler on a busy machine gets this long to answer.
_GREETING_SECONDS = 3.0
# For a busy scheduler to take in the last items, before they are cancelled.
_SETTLING_SECONDS = 10.0
_SIZE_WARNING = "distributed.admin.large-graph-warning-threshold"


class WorkersKilledError(Exception):
    """Dask has given up on an item. Its message is the last worker's name."""


class Session:
    """It has a client of its own, so closing it drops all that the call has left on the cluster."""

    def __init__(self, address: str, security: Security | None, function: Payload) -> None:
        self._address = address
        self._security = security or Security()
        self._function = function
        self._call = os.urandom(12).hex()
        self._client: Any = None
        # A cancelled item stays here until `close`, which drops them all at once.
        # Dropped one by one, a running item would make room for a waiting one to start.
        self._items: dict[str, Future[Reply]] = {}
        self._failures: dict[str, list[str]] = defaultdict(list)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closing = False
        self._numbers = itertools.count()
        self._deliveries: dict[str, asyncio.Task[Future[Payload] | None]] = {}

    async def open(self, wait: float) -> None:
        await asyncio.shield(self._start(self._open(wait)))

    async def close(self) -> None:
        """Stop the items, and leave.

        The scheduler takes in tasks and data in the background, and keeps for good any that it
        finishes taking in after their client has left. So those are waited for.
        """
        self._closing = True
        try:
            if self._client is not None and self._client.status == "running":
                with contextlib.suppress(OSError):
                    await asyncio.wait_for(self._until_known(), _SETTLING_SECONDS)
                await self._client.cancel(list(self._pending().values()))
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_SILENCE_SECONDS)
        finally:
            if self._client is not None:
                await self._client.close()

    async def survey(self) -> list[dict[str, float]]:
        """See that `fn` reaches every worker of ours. Returns the resources of all workers."""
        return await asyncio.shield(self._start(self._survey()))

    async def run(self, item: Payload) -> Success | Failure:
        return await asyncio.shield(self._start(self._run(item)))

    def _start(self, exchange: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """`close` waits for the task. An exchange that is cut short can upset a TLS scheduler."""

        def forget(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()  # its caller may have gone

        task = asyncio.create_task(exchange)
        self._tasks.add(task)
        task.add_done_callback(forget)
        return task

    def _pending(self) -> dict[str, Future[Reply]]:
        return {key: future for key, future in self._items.items() if future.status == "pending"}

    async def _open(self, wait: float) -> None:
        arguments = self._security.get_connection_args("client")
        await reach(self._address, arguments, min(max(wait, _GREETING_SECONDS), _SILENCE_SECONDS))
        self._client = Client(
            self._address,
            security=self._security,
            asynchronous=True,
            set_as_default=False,
            name="gpuq",
        )
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                await self._client
        except Exception as error:
            raise GpuqError(
                f"{self._address} does not answer as a Dask scheduler does: {root_cause(error)}. "
                "Give the scheduler's address, not a worker's."
            ) from error
        # For debugging, Dask keeps the last thousand messages, and so up to a gigabyte of items.
        self._client.scheduler_comm.recent_message_log = deque(maxlen=0)

    async def _survey(self) -> list[dict[str, float]]:
        sent = {address: task.result() for address, task in self._deliveries.items() if task.done()}
        scheduler = self._client.scheduler
        try:
            if self._client.status != "running":
                raise ConnectionError("the connection has closed")
            async with asyncio.timeout(_SILENCE_SECONDS):
                workers = (await scheduler.identity(n_workers=-1))["workers"]
                holders = await scheduler.who_has(keys=[each.key for each in sent.values() if each])
        except (OSError, RuntimeError) as error:
            raise self._cut_off(error) from error

        for address, future in sent.items():
            if future is None or address not in holders.get(future.key, ()):
                del self._deliveries[address]
        for address, worker in workers.items():
            ours = protocol.resource() in worker["resources"] and worker["status"] == "running"
            if ours and address not in self._deliveries and not self._closing:
                # One failure may be of a worker that had just died, and was still listed.
                if len(failures := self._failures[address]) > 1:
                    raise GpuqError(
                        f"map: worker {worker['name']} has joined, but fn cannot be sent to it at "
                        f"{address}: {failures[-1]}. Let the scheduler connect to that address, or "
                        "give the worker another --host."
                    )
                self._deliveries[address] = self._start(self._deliver(address))
        return [worker["resources"] for worker in workers.values()]

    async def _run(self, item: Payload) -> Success | Failure:
        reply: Reply = None
        while reply is None:
            if self._closing:
                raise asyncio.CancelledError
            key = protocol.key(protocol.ITEM, self._call, next(self._numbers))
            try:
                self._items[key] = self._submit(key, item)
                reply = await self._items[key]
            except KilledWorker as error:
                raise WorkersKilledError(error.last_worker.name) from error
            except Exception as error:
                raise self._cut_off(error) from error
            self._items.pop(key).release()
        return reply

    def _submit(self, key: str, item: Payload) -> Any:
        # An item in its task is one that the scheduler can send again, so size is no mistake.
        with dask.config.set({} if item.small else {_SIZE_WARNING: 1 << 62}):
            return self._client.submit(
                run_item, key, item, key=key, resources={protocol.resource(): 1}, fifo_timeout=0
            )

    async def _until_known(self) -> None:
        keys = list(self._pending())
        while keys:
            states = await self._client.scheduler.get_task_status(keys=keys)
            # An item that has finished meanwhile is unknown too, and will stay so.
            if keys := [key for key in self._pending() if states.get(key, "known") is None]:
                await asyncio.sleep(0.005)

    async def _deliver(self, address: str) -> Future[Payload] | None:
        key = protocol.key(protocol.FUNCTION, self._call, next(self._numbers))
        try:
            futures = await self._client.scatter(
                {key: self._function}, workers=[address], timeout=1
            )
        except Exception as error:
            self._failures[address].append(root_cause(error))
            return None
        return futures[key]  # type: ignore[no-any-return]

    def _cut_off(self, error: BaseException) -> GpuqError:
        return GpuqError(
            f"map: the Dask scheduler at {self._address} has dropped the call: "
            f"{root_cause(error)}. Check that it is running, and has gpuq installed."
        )

"""The client's side of a call: `map`'s items, run on a cluster's workers."""

from __future__ import annotations

import contextlib
import contextvars
import numbers
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from time import monotonic
from typing import Any

import anyio
from distributed import Client, Security

from gpuq._errors import ArgumentError, ClosedError, GpuqError, NoDeviceError, UnsupportedError
from gpuq._warn import warn
from gpuq.cluster import protocol
from gpuq.cluster.link import Link
from gpuq.cluster.replies import Failure
from gpuq.cluster.runner import Order
from gpuq.cluster.serialize import Classes, Payload, pack, unpack
from gpuq.cluster.session import Session, WorkersKilledError
from gpuq.data.checks import misplaced
from gpuq.log.sinks import as_text, bound_values
from gpuq.runtime.context import current
from gpuq.runtime.scope import current_priority
from gpuq.tasks.map import Item, MapRun, Result, brief

# How soon a worker that joins gets `fn`.
_SURVEY_SECONDS = 0.25
# Dask gathers messages for some 20 ms on an item's way there and back. With this many more items
# under way than it runs, a worker has the next at hand.
_IN_TRANSIT = 6
# For telling the scheduler that the call is over. After that, the broken connection tells it.
_CLOSING_SECONDS = 2.0
_SCALARS = (bool, int, float, type(None))
_MOST_SUSPECTS = 16


class ClusterRun(MapRun[Item, Result]):
    def __init__(
        self,
        client: object,
        fn: Callable[[Item], Awaitable[Result]],
        items: Iterable[Item] | AsyncIterable[Item],
        ordered: bool,
        wait: float,
    ) -> None:
        if not isinstance(wait, numbers.Real) or isinstance(wait, bool) or not wait >= 0:
            raise ArgumentError(f"map: wait must be 0 or more seconds, not {wait!r}.")
        address, security = _destination(client)
        super().__init__(fn, items, ordered)
        self._address: str = address
        self._security: Security | None = security
        self._wait: float = float(wait)
        self._classes: Classes = Classes()
        self._under_way: dict[int, None] = {}
        self._told_of: set[str] = set()

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Takes `fn`'s buffers as they are at this point in the order."""
        order = _order(self.fn)
        function = await anyio.to_thread.run_sync(self._pack, "fn", order, True)
        self._session = Session(self._address, self._security, function)
        self._link = Link()
        patience = _CLOSING_SECONDS
        try:
            await self._link.run(self._session.open, self._wait)
            yield
        except GeneratorExit:  # no more awaits are allowed
            patience = 0
            raise
        finally:
            self._link.close(self._session.close)
            if patience:
                with anyio.move_on_after(patience, shield=True):
                    await self._link.closed()

    async def feed(self) -> None:
        try:
            await super().feed()
        finally:  # the workers need not wait for a slow consumer to leave its block
            self._link.close(self._session.close)

    async def prepare(self, index: int, item: Item) -> tuple[Payload, str]:
        # Packed at once, since a generator may fill the same array again for its next item.
        def packed() -> tuple[Payload, str]:
            text = brief(item)
            return self._pack(f"item {index}, {text},", item, False), text

        return packed() if type(item) in _SCALARS else await anyio.to_thread.run_sync(packed)

    async def perform(self, index: int, prepared: tuple[Payload, str]) -> Result:
        item, text = prepared
        self._under_way[index] = None
        try:
            reply = await self._link.run(self._session.run, item)
        except WorkersKilledError as error:
            raise self._killed(index, text, str(error)) from error.__cause__
        del self._under_way[index]
        if isinstance(reply, Failure):
            failure = await anyio.to_thread.run_sync(reply.error, self._classes)
            failure.add_note(f"Raised for item {index}, {text}, on {reply.place}.")
            raise failure
        if reply.payload.small:
            return self._result(index, reply.payload)
        return await anyio.to_thread.run_sync(self._result, index, reply.payload)

    async def watch(self) -> None:
        """Keep as many items under way as the workers of the moment can use."""
        served = monotonic()
        while True:
            workers = await self._link.run(self._session.survey)
            mine = protocol.resource()
            slots = [int(each[mine]) for each in workers if mine in each]
            others = {name for each in workers for name in each if name.startswith(protocol.FAMILY)}
            others.discard(mine)
            self.widen(sum(count + _IN_TRANSIT for count in slots) or 1)
            if slots:
                for name in sorted(others - self._told_of):
                    warn(f"Workers with {name} get no items, since this program has {mine}.")
                self._told_of |= others
            if slots or self.done == self.taken:
                served = monotonic()
            elif monotonic() - served >= self._wait:
                raise self._unserved(len(workers), others)
            await anyio.sleep(_SURVEY_SECONDS)

    def _pack(self, what: str, value: object, lasting: bool) -> Payload:
        try:
            return pack(value, self._classes, lasting=lasting)
        except GpuqError as error:
            error.add_note(f"Raised while reading a buffer of {what.rstrip(',')}.")
            raise
        except Exception as error:
            raise ArgumentError(
                f"map: {what} cannot be pickled for the workers: {error}. Make such an object "
                "inside fn, instead of closing over it or passing it."
            ) from error

    def _result(self, index: int, payload: Payload) -> Result:
        try:
            return unpack(payload, self._classes).value  # type: ignore[no-any-return]
        except GpuqError as error:
            error.add_note(f"Raised while making a buffer for the result of item {index}.")
            raise
        except Exception as error:
            raise ArgumentError(
                f"map: the result of item {index} cannot be unpickled here: "
                f"{type(error).__name__}: {error}. Return arrays, buffers or other plain data."
            ) from error

    def _killed(self, index: int, text: str, worker: str) -> GpuqError:
        # Dask blames every item that a dead worker had, so the first to be given up on may be fine.
        beside = self._suspects(index)
        other = f" or another that was under way ({beside})" if beside else ""
        return GpuqError(
            f"map: every worker that was given item {index}, {text}, has died, the last being "
            f"{worker}. That item{other} crashes its process. See the workers' output."
        )

    def _unserved(self, workers: int, others: set[str]) -> GpuqError:
        if others:
            return UnsupportedError(
                f"map: this program has {protocol.resource()}, but the GPU workers at "
                f"{self._address} have {' and '.join(sorted(others))}. Install the same versions "
                "of gpuq and Python on every machine."
            )
        plain = f" Its {workers} other Dask worker(s) cannot run items." if workers else ""
        return NoDeviceError(
            f"map: the scheduler at {self._address} has had no GPU worker for {self._wait:g} s, "
            f"with {self.done} items done and these waiting: {self._suspects(None)}.{plain} Run "
            f"`gpuq worker {self._address}` on each machine with a GPU, or raise wait=."
        )

    def _suspects(self, but: int | None) -> str:
        names = [str(index) for index in self._under_way if index != but]
        return ", ".join(names[:_MOST_SUSPECTS]) + ", ..." * (len(names) > _MOST_SUSPECTS)


def _destination(client: Any) -> tuple[str, Security | None]:
    """The scheduler's address, and the TLS settings if there are any but Dask's configured ones."""
    if isinstance(client, str):
        return protocol.scheduler_address(client), None
    if not isinstance(client, Client):
        raise misplaced("map: client", client, "a Dask client, or a scheduler's address")
    if client.status in ("closing", "closed") or client.scheduler is None:
        raise ClosedError("map: the Dask client is closed, or has not yet connected.")
    return protocol.scheduler_address(str(client.scheduler.address)), client.security


def _order(fn: Callable[[Any], Awaitable[object]]) -> Order:
    state = current().scope
    state = state and state.active()
    name = state.prefix.removesuffix("/") if state and state.prefix else None
    bound = bound_values(contextvars.copy_context(), frozenset())
    plain = {
        key: value if type(value) in (str, *_SCALARS) else as_text(value)
        for key, value in bound.items()
    }
    return Order(fn, name, current_priority(), plain)

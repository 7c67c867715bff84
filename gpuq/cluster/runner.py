"""Runs items on a worker's GPU. It knows nothing of Dask."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import structlog

from gpuq._errors import ArgumentError, GpuqError
from gpuq.cluster.replies import Failure, Reply, Success
from gpuq.cluster.serialize import Classes, Payload, unpack
from gpuq.runtime.scheduler import configure, devices
from gpuq.runtime.scope import Priority, scope
from gpuq.scheduler import lifetime
from gpuq.tasks.map import MOST_TRIES, by_loss, call_on, stray_cancellation

# An item that has waited this long for its `fn` is handed back. Its client may be dead, and an item
# that waited for ever would keep its place on the worker for ever.
_ARRIVAL_SECONDS = 2.0


class Order(NamedTuple):
    """`fn`, and what it would have inherited from its caller's context."""

    fn: Callable[[Any], Awaitable[object]]
    scope: str | None
    priority: Priority
    bound: dict[str, object]


class _Loaded:
    """An order with its buffers on the device, where they stay until it is closed."""

    def __init__(self, payload: Payload, classes: Classes) -> None:
        self.order: Order
        self.order, self._held = _open("fn", payload, classes, read_only=True)
        self._versions = self._versions_now()

    def check_unwritten(self) -> None:
        if self._versions_now() != self._versions:
            raise ArgumentError(
                "map: fn wrote to a buffer or an image that it closes over. Each worker has a copy "
                "of its own, so the write would be lost. Make the buffer inside fn, and return it."
            )

    def close(self) -> None:
        # A function and its globals often form a cycle, which would wait for the collector.
        for buffer in self._held:
            buffer.free()

    def _versions_now(self) -> list[int]:
        return [buffer._span.resource.version for buffer in self._held]


class RemoteCall:
    """A call of `map`, as a worker sees it. Only the runner's loop touches it."""

    def __init__(self) -> None:
        self.classes = Classes()
        self._payload: Payload | None = None
        self._arrival = asyncio.Event()
        self._loading: asyncio.Task[_Loaded] | None = None

    def receive(self, payload: Payload) -> None:
        self._payload = payload
        self._arrival.set()

    async def arrives(self) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ARRIVAL_SECONDS):
                await self._arrival.wait()
        return self._arrival.is_set()

    async def loaded(self) -> _Loaded:
        assert self._payload is not None
        if self._loading is None:
            load = asyncio.to_thread(_Loaded, self._payload, self.classes)
            self._loading = asyncio.create_task(load)
        return await asyncio.shield(self._loading)

    def forget(self, stale: _Loaded | None) -> None:
        """Load again next time, unless another item has already seen to that."""
        task = self._loading
        if task is not None and task.done() and (task.exception() or task.result() is stale):
            self._loading = None

    def close(self) -> None:
        task, self._loading, self._payload = self._loading, None, None
        if task is not None:
            task.add_done_callback(_unload)


def _unload(task: asyncio.Task[_Loaded]) -> None:
    if not task.cancelled() and task.exception() is None:
        task.result().close()


class DeviceGoneError(Exception):
    """The device was lost, and does not open again."""


class Runner:
    """A device, and a loop for `fn`. On Dask's loop, a busy `fn` would hold up the heartbeat."""

    def __init__(self, name: str, device: int, log: str | None) -> None:
        self._scheduler = configure([device], log=False if log is None else log)
        (self.device,) = devices()
        self.device._state.open()
        self._place = f"worker {name} ({self.device.name})"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._turn, name="gpuq-items", daemon=True).start()

    def start(self, call: RemoteCall, item: Payload) -> Future[Reply]:
        """From any thread. Cancelling the future cancels `fn`."""
        reply = self._reply(call, item)
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, reply, self._loop)

    def deliver(self, call: RemoteCall, function: Payload) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(call.receive, function)

    def release(self, call: RemoteCall) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(call.close)

    def close(self) -> None:
        """Drop what is left, and complete the job log."""
        lifetime.abort(self._scheduler._engine)

    def _turn(self) -> None:
        while True:
            # asyncio lets these out of any task, such as one that `fn` has started.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    async def _reply(self, call: RemoteCall, item: Payload) -> Reply:
        if not await call.arrives():
            return None
        try:
            return await self._persist(call, item)
        except DeviceGoneError:
            raise
        except Exception as raised:
            error = raised
        except asyncio.CancelledError as raised:
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            error = stray_cancellation()
            error.__cause__ = raised
        except BaseException as raised:  # as it is, it would end the client too
            error = RuntimeError(f"map: fn raised {raised!r}")
            error.__cause__ = raised
        return await asyncio.to_thread(Failure, error, call.classes, self._place)

    async def _persist(self, call: RemoteCall, item: Payload) -> Success:
        tries = 0
        while True:
            loaded, tries = None, tries + 1
            try:
                loaded = await call.loaded()
                return await self._attempt(loaded, item, call.classes)
            except Exception as error:
                if not by_loss(error):
                    raise
                call.forget(loaded)
                await asyncio.to_thread(self._reopen)
                if tries == MOST_TRIES:
                    raise

    async def _attempt(self, loaded: _Loaded, payload: Payload, classes: Classes) -> Success:
        order = loaded.order
        structlog.contextvars.bind_contextvars(**order.bound)
        async with scope(order.scope, priority=order.priority):
            if payload.small:
                item, _ = _open("the item", payload, classes)
            else:
                item, _ = await asyncio.to_thread(_open, "the item", payload, classes)
            result = await call_on(order.fn, item, self.device)
            loaded.check_unwritten()
            return await asyncio.to_thread(Success, result, classes)

    def _reopen(self) -> None:
        try:
            self.device._state.open()
        except GpuqError as error:
            raise DeviceGoneError(
                f"{self._place} cannot open its lost device again: {error}"
            ) from error


def _open(
    what: str, payload: Payload, classes: Classes, read_only: bool = False
) -> tuple[Any, Any]:
    try:
        return unpack(payload, classes, learn=True, read_only=read_only)
    except GpuqError:
        raise
    except Exception as error:
        raise ArgumentError(
            f"map: {what} cannot be unpickled on the worker: {type(error).__name__}: {error}. The "
            "modules and classes that it names must be importable there."
        ) from error

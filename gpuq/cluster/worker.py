"""What makes a Dask worker one of ours. All of it runs on that worker's loop."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, cast

from distributed import Reschedule, Worker, WorkerPlugin, get_worker

from gpuq._warn import warn
from gpuq.cluster import protocol
from gpuq.cluster.replies import Reply
from gpuq.cluster.runner import DeviceGoneError, RemoteCall, Runner
from gpuq.cluster.serialize import Payload

if TYPE_CHECKING:
    from concurrent.futures import Future

_ENDS = ("released", "cancelled", "forgotten")


async def run_item(key: str, item: Payload) -> Reply:
    """The Dask task of an item. An error of `fn` is its value, so Dask leaves it alone."""
    return await cast("Gpu", get_worker().plugins[Gpu.name]).run(key, item)


class Gpu(WorkerPlugin):
    """Ties each call's life on this worker to that of its Dask keys.

    Dask drops a client's keys when it leaves, however it leaves, so nothing outlasts a call.
    """

    name = "gpuq"

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        # Each with the keys that hold it.
        self._calls: dict[str, tuple[RemoteCall, set[object]]] = {}
        self._running: dict[object, Future[Reply]] = {}
        self.broken = False

    def setup(self, worker: Worker) -> None:
        self._worker = worker

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        ours = protocol.parse_key(key)
        if ours is None:
            return
        kind, call = ours
        if kind == protocol.ITEM:
            if finish in _ENDS and key in self._running:
                self._running[key].cancel()
        elif finish == "memory":
            self._runner.deliver(self._hold(call, key), cast("Payload", self._worker.data[key]))
        elif finish in _ENDS:
            self._let_go(call, key)

    async def run(self, key: str, item: Payload) -> Reply:
        ours = protocol.parse_key(key)
        assert ours is not None
        if self._worker.state.tasks[key].state == "cancelled":  # between Dask's start and this
            raise Reschedule
        reply = self._running[key] = self._runner.start(self._hold(ours[1], key), item)
        try:
            return await asyncio.wrap_future(reply)
        except asyncio.CancelledError:
            raise Reschedule from None  # Dask drops it, unless it is wanted after all
        except DeviceGoneError as error:
            # Left open, this worker would take every item, since it fails them so quickly.
            if not self.broken:
                self.broken = True
                warn(str(error))
                self._worker.loop.add_callback(self._worker.close)
            raise Reschedule from None
        finally:
            del self._running[key]
            self._let_go(ours[1], key)

    def _hold(self, name: str, key: object) -> RemoteCall:
        if name not in self._calls:
            self._calls[name] = RemoteCall(), set()
        call, keys = self._calls[name]
        keys.add(key)
        return call

    def _let_go(self, name: str, key: object) -> None:
        if name in self._calls:
            call, keys = self._calls[name]
            keys.discard(key)
            if not keys:
                del self._calls[name]
                self._runner.release(call)

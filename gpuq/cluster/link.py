"""An asyncio loop on a thread of its own, for Dask, which needs one and keeps it busy."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

import anyio

from gpuq.scheduler.core.loops import running_loop

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Link:
    """Used from one loop, which may be asyncio's or trio's."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing = False
        self._ended: Future[None] = Future()
        threading.Thread(target=self._turn, name="gpuq-cluster", daemon=True).start()

    async def run(self, function: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Await `function(*args)` over there. Cancelling this cancels that."""

        async def there() -> T:
            return await function(*args)

        future = asyncio.run_coroutine_threadsafe(there(), self._loop)
        try:
            return await _outcome(future)
        finally:
            future.cancel()

    def close(self, last: Callable[[], Awaitable[None]]) -> None:
        """Have `last` run, and then the thread end. Later calls do nothing."""

        async def finish() -> None:
            try:
                await last()
            finally:
                # Dask leaves timers behind, whose errors nobody is left to retrieve.
                self._loop.set_exception_handler(lambda *_: None)
                self._loop.stop()

        if not self._closing:
            self._closing = True
            asyncio.run_coroutine_threadsafe(finish(), self._loop)

    async def closed(self) -> None:
        await _outcome(self._ended)

    def _turn(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # cancels what is left
                runner.get_loop().run_forever()
        finally:
            self._ended.set_result(None)


async def _outcome(future: Future[T]) -> T:
    loop, done = running_loop(), anyio.Event()
    assert loop is not None

    def tell(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.post(done.set)

    future.add_done_callback(tell)
    await done.wait()
    return future.result()

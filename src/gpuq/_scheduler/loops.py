"""What the scheduler needs from an event loop, for asyncio (and so uvloop) and trio."""

from __future__ import annotations

import asyncio
import sys
import threading
from asyncio import _get_running_loop, current_task
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from queue import SimpleQueue
from threading import get_ident
from typing import Any


class Loop:
    """One running event loop. A waiter is whatever one of its tasks sleeps on."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.thread = get_ident()
        self.inbox: deque[Any] = deque()
        self.posted = False

    def task(self) -> object:
        """The running task, or None in a callback."""
        raise NotImplementedError

    def soon(self, callback: Callable[[], None]) -> None:
        """From the loop's own thread, run `callback` after what is already runnable."""
        raise NotImplementedError

    def post(self, callback: Callable[[], None]) -> None:
        """The same from any thread. Raises RuntimeError once the loop has closed."""
        raise NotImplementedError

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start a task that belongs to no caller, in an empty context."""
        raise NotImplementedError

    def abandoned(self, waiter: Any) -> bool:
        raise NotImplementedError

    def resume(self, waiter: Any) -> None:
        raise NotImplementedError

    def deliver(self) -> None:
        """Resume the waiters in `inbox`, from any thread, at the cost of at most one wake-up."""
        if not self.inbox:
            return
        try:
            if running_loop() is self:
                self.drain()
            elif not self.posted:
                self.posted = True
                self.post(self.drain)
        except RuntimeError:  # closed, and its tasks with it
            self.inbox.clear()

    def drain(self) -> None:
        self.posted = False  # first, so that a waiter added from here on is seen or posted again
        while self.inbox:
            self.resume(self.inbox.popleft())


class AsyncioLoop(Loop):
    """A waiter is a future."""

    def __init__(self, native: Any) -> None:
        Loop.__init__(self, native)
        self.context = Context()  # so that our callbacks keep no task's context alive
        self.tasks: set[asyncio.Task[None]] = set()  # the loop itself holds them only weakly

    def task(self) -> object:
        return current_task(self.native)

    def soon(self, callback: Callable[[], None]) -> None:
        self.native.call_soon(callback, context=self.context)

    def post(self, callback: Callable[[], None]) -> None:
        self.native.call_soon_threadsafe(callback, context=self.context)

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        task = self.native.create_task(function(), context=Context())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard, context=self.context)

    def abandoned(self, waiter: asyncio.Future[None]) -> bool:
        return waiter.done() or self.native.is_closed()

    def resume(self, waiter: asyncio.Future[None]) -> None:
        if not waiter.done():
            waiter.set_result(None)


class TrioLoop(Loop):
    """`native` is trio's token, and a waiter is an event."""

    def task(self) -> object:
        lowlevel = sys.modules["trio"].lowlevel
        return lowlevel.current_task() if lowlevel.in_trio_task() else None

    def soon(self, callback: Callable[[], None]) -> None:
        self.native.run_sync_soon(callback)

    def post(self, callback: Callable[[], None]) -> None:
        self.native.run_sync_soon(callback)

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        sys.modules["trio"].lowlevel.spawn_system_task(function, context=Context())

    def abandoned(self, waiter: Any) -> bool:
        return bool(waiter.is_set())

    def resume(self, waiter: Any) -> None:
        waiter.set()

    def wait(self, job: Any) -> Generator[Any, Any, Any]:
        waiter = sys.modules["trio"].Event()
        job.engine.waits.attend(job, self, waiter)
        try:
            yield from waiter.wait().__await__()
        finally:
            waiter.set()
        return job.outcome()


class Sleeper(Loop):
    """A thread that blocks on one job, in the guise of a loop. A waiter is a queue."""

    def deliver(self) -> None:
        self.drain()

    def abandoned(self, waiter: SimpleQueue[None]) -> bool:
        return not waiter.empty()

    def resume(self, waiter: SimpleQueue[None]) -> None:
        waiter.put(None)


_NOWHERE = Loop(None)
_recent = _NOWHERE  # a shortcut past `_threads`, safe to race on
_threads = threading.local()


def running_loop() -> Loop | None:
    """The loop that is running in this thread, if there is one."""
    global _recent
    kind: type[Loop]
    native = _get_running_loop()
    trio = sys.modules.get("trio")
    # Trio can be the guest of an asyncio loop, so it is asked first wherever no asyncio task runs.
    if trio is not None and (native is None or current_task(native) is None) and _in_trio(trio):
        native, kind = trio.lowlevel.current_trio_token(), TrioLoop
    elif native is None:
        return None
    else:
        kind = AsyncioLoop
    loop = _recent
    if loop.native is not native or loop.thread != get_ident():
        loop = getattr(_threads, "loop", _NOWHERE)
        if loop.native is not native:
            loop = _threads.loop = kind(native)
        _recent = loop
    return loop


def _in_trio(trio: Any) -> bool:
    lowlevel = getattr(trio, "lowlevel", None)  # absent while another thread is importing trio
    return lowlevel is not None and lowlevel.in_trio_run()

"""What the scheduler needs from an event loop, for asyncio (and so uvloop) and trio."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

_modules = sys.modules
_native_loop = asyncio._get_running_loop
_native_task = asyncio.current_task

AsyncCall = Callable[[], Coroutine[Any, Any, None]]


class Waiter:
    """One wait for one job. A waiter with no `loop` is a blocked thread."""

    def __init__(self, loop: Loop | None) -> None:
        self.loop = loop
        self.over = False  # resumed, or given up
        self.others: list[Waiter] | None = None  # on a job's first waiter, the later ones

    def resume(self) -> None:
        raise NotImplementedError


class Loop:
    """One running event loop."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.finished: Any = None
        self.inbox: deque[Waiter] = deque()
        self.expected = False  # a `drain` is on its way, and will see what is added now

    def task(self) -> object:
        """The running task, or None in a callback."""
        raise NotImplementedError

    def soon(self, callback: Callable[[], None]) -> None:
        """From the loop's own thread, run `callback` after what is already runnable."""
        raise NotImplementedError

    def post(self, callback: Callable[[], None]) -> None:
        """The same from any thread. Raises RuntimeError once the loop has closed."""
        raise NotImplementedError

    def spawn(self, function: AsyncCall, then: Callable[[], None]) -> None:
        """Start a task that belongs to no caller, in an empty context.

        `then` is called however it ends, even by a cancellation before its first step.
        """
        raise NotImplementedError

    def deliver(self) -> None:
        """Have the waiters in `inbox` resumed, from any thread, by at most one wake-up."""
        if self.expected or not self.inbox:
            return
        self.expected = True
        try:
            if running_loop() is self:
                self.soon(self.drain)
            else:
                self.post(self.drain)
        except Exception:  # closed, and its tasks with it
            self.expected = False
            self.inbox.clear()

    def drain(self) -> None:
        """Call only from a callback of the loop: resuming a waiter may step its task."""
        self.expected = False
        count = len(self.inbox)  # what arrives meanwhile must let the loop turn first
        try:
            if count > 1:
                self.deliver()  # the first task may run the loop again, and wait for the second
            for _ in range(count):
                if self.inbox:
                    waiter = self.inbox.popleft()
                    waiter.resume()
        finally:
            self.deliver()


class AsyncioLoop(Loop):
    def __init__(self, native: Any) -> None:
        Loop.__init__(self, native)
        # What a woken task is shown. It asks a real future for its result far quicker than ours.
        self.finished = asyncio.Future(loop=native)
        self.finished.set_result(None)
        self.tasks: set[asyncio.Task[None]] = set()  # the loop itself holds them only weakly

    def task(self) -> object:
        return _native_task(self.native)

    def soon(self, callback: Callable[[], None]) -> None:
        # Empty, so that it keeps no task's context alive. New, since a task that the callback steps
        # may run the loop again, as under nest_asyncio, and a context cannot be entered twice.
        self.native.call_soon(callback, context=Context())

    def post(self, callback: Callable[[], None]) -> None:
        self.native.call_soon_threadsafe(callback, context=Context())

    def spawn(self, function: AsyncCall, then: Callable[[], None]) -> None:
        def end(task: asyncio.Task[None]) -> None:
            self.tasks.discard(task)
            then()

        task = self.native.create_task(function(), context=Context())
        self.tasks.add(task)
        task.add_done_callback(end, context=Context())


class TrioLoop(Loop):
    """`native` is trio's token."""

    def task(self) -> object:
        try:
            return _modules["trio"].lowlevel.current_task()
        except RuntimeError:
            return None

    def soon(self, callback: Callable[[], None]) -> None:
        self.native.run_sync_soon(callback)

    def post(self, callback: Callable[[], None]) -> None:
        self.native.run_sync_soon(callback)

    def spawn(self, function: AsyncCall, then: Callable[[], None]) -> None:
        async def run() -> None:
            try:
                await function()
            finally:
                then()

        _modules["trio"].lowlevel.spawn_system_task(run, context=Context())


_NOWHERE = Loop(None)
_recent = _NOWHERE  # a shortcut past `_threads`, safe to race on
_threads = threading.local()


def running_loop() -> Loop | None:
    """The loop that is running in this thread, if there is one."""
    native = _native_loop()
    # Trio can be the guest of an asyncio loop, so it is asked first wherever no asyncio task runs.
    if "trio" in _modules and (native is None or _native_task(native) is None):
        token = _trio_token(getattr(_modules["trio"], "lowlevel", None))
        if token is not None:
            return _adapter(token, TrioLoop)
    return None if native is None else _adapter(native, AsyncioLoop)


def _trio_token(lowlevel: Any) -> object:
    in_run = getattr(lowlevel, "in_trio_run", None)  # since trio 0.29, and far quicker than a raise
    try:
        return lowlevel.current_trio_token() if in_run is None or in_run() else None
    except (RuntimeError, AttributeError):  # trio is not running, or is still being imported
        return None


def _adapter(native: object, kind: Any) -> Loop:
    global _recent
    loop = _recent
    if loop.native is not native:
        loop = getattr(_threads, "loop", _NOWHERE)
        if loop.native is not native:
            loop = _threads.loop = kind(native)
        _recent = loop
    return loop

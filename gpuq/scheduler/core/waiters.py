"""What an asyncio task, a trio task and a thread each sleep on."""

from __future__ import annotations

import sys
from _queue import SimpleQueue  # gevent replaces the one in `queue`
from asyncio import CancelledError
from collections.abc import Callable
from contextvars import Context
from typing import Any

from gpuq.scheduler.core.loops import Loop, Waiter


class TaskWaiter(Waiter):
    """As much of a future as an asyncio task asks for (see `asyncio.isfuture`).

    A real future would schedule a callback for its task, which costs as much as all the rest of a
    small job. This one steps the task itself, from the callback that noticed the completion.
    """

    def __init__(self, loop: Loop) -> None:
        self.loop = loop  # as in Waiter.__init__, which is slow to call
        self.over, self.others = False, None
        self._asyncio_future_blocking = True
        self._wake: Callable[[TaskWaiter], object] | None = None
        self._context: Context | None = None
        self._cancellation: tuple[object, ...] | None = None

    def resume(self) -> None:
        if not self.over:
            self.over = True
            wake, context = self._wake, self._context
            self._wake = self._context = None
            if context is not None and wake is not None:
                context.run(wake, self.loop.finished)  # type: ignore[union-attr]

    def get_loop(self) -> Any:
        assert self.loop is not None
        return self.loop.native

    def add_done_callback(self, wake: Callable[[TaskWaiter], object], *, context: Context) -> None:
        if self.over:
            self.get_loop().call_soon(wake, self, context=context)
        else:
            self._wake, self._context = wake, context

    def cancel(self, msg: object = None) -> bool:
        if self.over:
            return False
        self.over = True
        self._cancellation = () if msg is None else (msg,)
        wake, context = self._wake, self._context
        self._wake = self._context = None
        if wake is not None:
            self.get_loop().call_soon(wake, self, context=context)
        return True

    def done(self) -> bool:
        return self.over

    def cancelled(self) -> bool:
        return self._cancellation is not None

    def result(self) -> None:
        if self._cancellation is not None:
            raise CancelledError(*self._cancellation)


class TrioWaiter(Waiter):
    def __init__(self, loop: Loop) -> None:
        Waiter.__init__(self, loop)
        self.event = sys.modules["trio"].Event()

    def resume(self) -> None:
        self.event.set()


class ThreadWaiter(Waiter):
    def __init__(self) -> None:
        Waiter.__init__(self, None)
        self.wakeups: SimpleQueue[None] = SimpleQueue()

    def resume(self) -> None:
        self.wakeups.put(None)

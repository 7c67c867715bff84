"""What an asyncio task, a trio task and a thread each sleep on."""

from __future__ import annotations

import sys
from _queue import SimpleQueue  # gevent replaces the one in `queue`
from asyncio import CancelledError
from collections.abc import Callable, Generator
from contextvars import Context
from math import inf
from typing import Any

from gpuq.scheduler.core.loops import Loop, TrioLoop, Waiter

_NEVER = inf
# Loops count time in machine integers.
_MOST_SECONDS = 86400.0


class Sleeper(Waiter):
    """What a task awaits, until it is resumed or so many `seconds` have passed."""

    def __init__(self, loop: Loop, seconds: float) -> None:
        Waiter.__init__(self, loop)
        self.seconds = seconds

    def __await__(self) -> Generator[Any, Any, None]:
        raise NotImplementedError

    def wake(self) -> None:
        """From its own loop's thread, have it resumed soon."""
        assert self.loop is not None
        self.loop.inbox.append(self)
        self.loop.deliver()


class TaskWaiter(Sleeper):
    """As much of a future as an asyncio task asks for (see `asyncio.isfuture`).

    A real future would schedule a callback for its task, which costs as much as all the rest of a
    small job. This one steps the task itself, from the callback that noticed the completion.
    """

    def __init__(self, loop: Loop, seconds: float) -> None:
        self.loop = loop  # as in the bases' __init__, which are slow to call
        self.over, self.others, self.seconds = False, None, seconds
        self._timer: Any = None
        self._asyncio_future_blocking = True
        self._wake: Callable[[TaskWaiter], object] | None = None
        self._context: Context | None = None
        self._cancellation: tuple[object, ...] | None = None

    def __await__(self) -> Generator[Any, Any, None]:
        yield self

    def resume(self) -> None:
        if not self.over:
            self._end()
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
            return
        self._wake, self._context = wake, context
        if self.seconds < _NEVER:
            seconds = min(self.seconds, _MOST_SECONDS)
            untyped: Any = self  # or Cython would wrap the method's C function
            self._timer = self.get_loop().call_later(seconds, untyped.resume, context=Context())

    def cancel(self, msg: object = None) -> bool:
        if self.over:
            return False
        self._end()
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

    def _end(self) -> None:
        self.over = True
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class TrioWaiter(Sleeper):
    def __init__(self, loop: Loop, seconds: float) -> None:
        Sleeper.__init__(self, loop, seconds)
        self.event = sys.modules["trio"].Event()

    def __await__(self) -> Generator[Any, Any, None]:
        try:
            if self.seconds < _NEVER:
                with sys.modules["trio"].move_on_after(max(self.seconds, 0.0)):
                    yield from self.event.wait().__await__()
            else:
                yield from self.event.wait().__await__()
        finally:
            self.over = True

    def resume(self) -> None:
        self.event.set()


class ThreadWaiter(Waiter):
    def __init__(self) -> None:
        Waiter.__init__(self, None)
        self.wakeups: SimpleQueue[None] = SimpleQueue()

    def resume(self) -> None:
        self.wakeups.put(None)


def new_sleeper(loop: Loop, seconds: float) -> Sleeper:
    return TrioWaiter(loop, seconds) if isinstance(loop, TrioLoop) else TaskWaiter(loop, seconds)

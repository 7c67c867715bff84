"""The side of a job that its caller sees: a result or an error, and the ways to wait for it."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuq.scheduler.core.loops import TrioLoop, Waiter, running_loop
from gpuq.scheduler.core.waiters import TaskWaiter, TrioWaiter

if TYPE_CHECKING:
    from gpuq.scheduler.engine import Engine

_modules = sys.modules


def _unawaited(job: object) -> str:
    return f"{job!r} is a job, not its result. Await the job, or call its .result(), to get that."


def _absent(job: object) -> None:
    raise AttributeError(_unawaited(job))


class Outcome:
    """It is its own coroutine, with no state: each step ends it or yields a fresh waiter.

    So any number of tasks can await it, and cancelling one of them cancels nothing but that waiter.
    """

    def init_outcome(self, engine: Engine) -> None:
        self.engine: Any = engine
        self.settled = False
        self.heard = False  # it has failed, and a waiter is on its way to see that
        self.value: Any = None
        self.failure: BaseException | None = None
        self.waiter: Waiter | None = None  # the latest, which links to the rest

    def done(self) -> bool:
        return self.settled

    def result(self, timeout: float | None = None) -> Any:
        if not self.settled:
            self.engine.waits.block(self, timeout)
        return self.outcome()

    def outcome(self) -> Any:
        if self.failure is None:
            return self.value
        self.heard = False
        self.engine.failures.seen(self)
        raise self.failure.with_traceback(None)

    def report_unseen(self) -> None:
        """A waiter was cancelled. If the job had just failed, nobody has seen why."""
        if self.heard and self.failure is not None and not self.engine.inside_here():
            self.heard = False
            self.engine.locked(partial(self.engine.failures.record, self, self.failure))

    def __await__(self) -> Any:
        loop = running_loop() if "trio" in _modules else None
        return TrioWaiter(loop).wait(self) if isinstance(loop, TrioLoop) else self

    def __next__(self) -> Any:
        if self.settled:
            value = self.outcome()
            if value is None:
                raise StopIteration  # compiled, this form builds no traceback
            raise StopIteration(value)
        loop = running_loop()
        if loop is None:
            raise RuntimeError(
                "A job can be awaited only under asyncio or trio. Elsewhere, use .result()."
            )
        waiter = TaskWaiter(loop)
        self.engine.waits.attend(self, waiter)
        return waiter

    def send(self, value: None) -> Any:
        return next(self)

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> None:
        self.report_unseen()
        raise error if value is None else value

    def close(self) -> None:
        pass

    # A job is often taken for its result. A __getattr__ would slow the lookup of every attribute.
    if not TYPE_CHECKING:
        shape = dtype = ndim = size = reshape = astype = tolist = item = property(_absent)
        free = get = wait = property(_absent)

        def __getitem__(self, key):
            raise TypeError(_unawaited(self))

        def __float__(self):
            raise TypeError(_unawaited(self))

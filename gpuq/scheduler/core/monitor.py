"""How a scheduler's state is changed, and what happens if a change is cut short."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

from gpuq._errors import ClosedError, GpuqError
from gpuq.scheduler.core.estimates import Estimates
from gpuq.scheduler.core.fairness import FairQueue
from gpuq.scheduler.core.lock import Lock, check_may_wait, interrupting, lock
from gpuq.scheduler.core.meter import Meter
from gpuq.scheduler.core.options import Options

T = TypeVar("T")

_lock: Lock = lock


class Freeable(Protocol):
    def free(self) -> None: ...


class Monitor:
    """A scheduler, as the parts below its engine see it: a way to change its state in safety.

    The engine derives from this, and fills in the last methods.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.refusal: GpuqError | None = None  # why no call is taken any more
        self.broken = False  # its state is beyond repair, so every wait ends in the refusal
        self.closed = False  # and its threads have ended
        self.told_of_nan = False
        self.meter: Meter | None = None  # while `gpuq.telemetry` is on
        self.host = FairQueue(False)  # the jobs that need no queue, and go once they are ready
        self.copies = FairQueue(False)  # those of the host's queue of copies
        self.copy_estimates = Estimates()
        self.alignment = 0  # offsets that are equal modulo this bind alike on all its devices
        self.device_count = 0
        self.capacity = 0  # the bytes that its devices and the host hold between them
        self.chosen = -1  # the index of the device that was last picked for being the least busy
        self.last_id = 0
        self.live = 0  # unfinished jobs, the scheduler's own included
        # Finalizers append to these two, and take no lock.
        self.dropped: deque[Freeable] = deque()
        self.garbage: deque[Callable[[], None]] = deque()

    def check_open(self) -> None:
        if self.refusal is not None:
            raise type(self.refusal)(*self.refusal.args) from self.refusal.__cause__

    def poll(self, until: float) -> bool:
        """Retire what has run, send what can go, and spin briefly for what is about to finish.

        Returns True if the caller should poll again. Once `until` has passed, or with nothing short
        in flight, the pollers take over. A negative `until` comes from a caller who will be back.
        """
        return bool(self._change(self._poll, until))

    def locked(self, action: Callable[[], T] | None) -> T | None:
        """Run `action` under the lock, then advance, and leave the rest to the pollers.

        `action` may raise only where the scheduler's state is beyond repair.
        """
        return self._change(self._perform, action)  # type: ignore[no-any-return]

    def request(self, action: Callable[[], object] | None) -> None:
        """As `locked`, for a public call. That may come from a finalizer, and is then postponed."""
        if interrupting():
            self.postpone(action)
        else:
            self.locked(action)

    def postpone(self, action: Callable[[], object] | None) -> None:
        """Have `action` run before any later change. It takes no lock."""
        _lock.postponed.append(partial(contextvars.copy_context().run, self._catch_up_on, action))
        self._wake(True)

    def drop(self, thing: Freeable) -> None:
        """Have `thing` freed under the lock. A finalizer may call this."""
        if not self.closed:
            self.dropped.append(thing)
            self._wake(False)

    def defer(self, release: Callable[[], Any]) -> None:
        """Have `release` called on a worker. A finalizer may call this."""
        if self.refusal is None:
            self.garbage.append(release)
            self._wake(True)

    def break_down(self, cause: BaseException) -> None:
        """Under the lock: a change was cut short. Nothing can be trusted, but nobody may hang."""
        error = ClosedError(
            f"The scheduler was stopped by {cause!r} in the middle of an update, so its jobs and "
            "buffers are gone. Calls on new buffers start a new default scheduler."
        )
        error.__cause__ = cause
        self.refusal, self.broken = error, True
        self._abandon()

    def thread_died(self, cause: BaseException) -> None:
        self._change(self.break_down, cause)

    def _change(self, step: Callable[[Any], Any], argument: object) -> Any:
        """The way in for all but a new job. Once the scheduler has broken down, it does nothing."""
        if not _lock.enter():
            check_may_wait()
        try:
            return None if self.broken else step(argument)
        except BaseException as error:
            self.break_down(error)
            raise
        finally:
            _lock.leave()

    def _catch_up_on(self, action: Callable[[], object] | None) -> None:
        try:
            if not self.broken:
                self._perform(action)
        except BaseException as error:
            self.break_down(error)

    def _poll(self, until: float) -> bool:
        raise NotImplementedError

    def _perform(self, action: Callable[[], object] | None) -> object:
        raise NotImplementedError

    def _abandon(self) -> None:
        """End every wait with the refusal."""
        raise NotImplementedError

    def _wake(self, surely: bool) -> None:
        """Have the flusher advance soon: `surely`, or else unless it seems to be about to."""
        raise NotImplementedError

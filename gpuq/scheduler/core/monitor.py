"""The one lock, and the rules for taking it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from gpuq._errors import ClosedError, GpuqError
from gpuq.scheduler.core.options import Options

T = TypeVar("T")

# One for all schedulers, since borrowed arrays and scopes span them. Little is lost: what it guards
# is Python, which the GIL serializes anyway.
LOCK = threading.RLock()
_acquire = LOCK.acquire
_release = LOCK.release


class Freeable(Protocol):
    def free(self) -> None: ...


class Monitor:
    """A scheduler, as the parts below its engine see it: a way to change its state in safety.

    The engine derives from this, and fills in the last methods.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.inside = False  # with the RLock, turns re-entry from a finalizer into an error
        self.refusal: GpuqError | None = None  # why no call is taken any more
        self.broken = False  # its state is beyond repair, so every wait ends in the refusal
        self.closed = False  # and its threads have ended
        self.last_id = 0
        self.live = 0  # unfinished jobs, the scheduler's own included
        # Finalizers append to these two, and take no lock.
        self.dropped: deque[Freeable] = deque()
        self.garbage: deque[Callable[[], None]] = deque()

    def check_open(self) -> None:
        if self.refusal is not None:
            self.refuse()

    def inside_here(self) -> bool:
        """Whether this thread is in the middle of a change, as only a finalizer can find it."""
        with LOCK:
            return self.inside

    def refuse(self) -> None:
        """Raise the reason why no call can be taken now."""
        if self.refusal is not None:
            raise type(self.refusal)(*self.refusal.args) from self.refusal.__cause__
        raise GpuqError(
            "gpuq was called from a finalizer or a signal handler that interrupted gpuq itself. "
            "Make the call from ordinary code."
        )

    def poll(self, until: float) -> bool:
        """Retire what has run, send what can go, and spin briefly for what is about to finish.

        Returns True if the caller should poll again. Once `until` has passed, or with nothing short
        in flight, the pollers take over. A negative `until` comes from a caller who will be back.
        """
        return bool(self._change(self._poll, until))

    def locked(self, action: Callable[[], T]) -> T | None:
        """Run `action` under the lock, then advance, and leave the rest to the pollers.

        `action` may raise only where the scheduler's state is beyond repair.
        """
        return self._change(self._perform, action)  # type: ignore[no-any-return]

    def catch_up(self) -> None:
        """Only advance, and leave the rest to the pollers."""
        self._change(self._perform, None)

    def _change(self, step: Callable[[Any], Any], argument: object) -> Any:
        """The way in for all but a new job. Once the scheduler has broken down, it does nothing."""
        try:
            _acquire()
            if self.inside:
                self.refuse()
            if self.broken:
                return None
            self.inside = True
            try:
                result = step(argument)
            except BaseException as error:
                self.break_down(error)
                raise
            finally:
                self.inside = False
        finally:
            try:  # noqa: SIM105  # not in a function: Ctrl-C can land at the start of one
                _release()
            except RuntimeError:
                pass  # Ctrl-C came while waiting for it
        self._notify()
        return result

    def drop(self, thing: Freeable) -> None:
        """Have `thing` freed under the lock. A finalizer may call this."""
        if not self.closed:
            self.dropped.append(thing)
            self._wake()

    def defer(self, release: Callable[[], Any]) -> None:
        """Have `release` called on a worker. A finalizer may call this."""
        if self.refusal is None:
            self.garbage.append(release)
            self._wake()

    def break_down(self, cause: BaseException) -> None:
        """An exception has cut a change short. Nothing can be trusted now, but nobody may hang."""
        error = ClosedError(
            f"The scheduler was stopped by {cause!r} in the middle of an update, so its jobs and "
            "buffers are gone. Calls on new buffers start a new default scheduler."
        )
        error.__cause__ = cause
        self.refusal, self.broken = error, True
        self._abandon()
        self._notify()

    def _poll(self, until: float) -> bool:
        raise NotImplementedError

    def _perform(self, action: Callable[[], object] | None) -> object:
        raise NotImplementedError

    def _notify(self) -> None:
        """Do what had to wait for the lock's release."""
        raise NotImplementedError

    def _abandon(self) -> None:
        """End every wait with the refusal."""
        raise NotImplementedError

    def _wake(self) -> None:
        """See that somebody advances soon. Takes no lock."""
        raise NotImplementedError

"""The one lock, and what goes on at its door.

It serves all schedulers, since borrowed arrays and scopes span them. Little is lost: what it guards
is Python, which the GIL serializes anyway.

Foreign code is kept away from an update in progress. Signal handlers are held back until it ends:
see `_signals`. Loops and logging handlers are called only after it. A finalizer cannot be held
back, so the calls that it makes are postponed, and whoever takes the lock next runs those first.
They thus keep their place in the order.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from gpuq import _signals
from gpuq._errors import GpuqError
from gpuq._threads import on_own_thread
from gpuq._warn import warn
from gpuq.scheduler.core.stack import check_stack

_mutex = threading.RLock()
_acquire, _release = _mutex.acquire, _mutex.release
_is_owned: Callable[[], bool] = _mutex._is_owned  # type: ignore[attr-defined]
_MAIN_THREAD = threading.main_thread().ident  # which spares most waits a slower look
_check_stack = check_stack
_pending_signals = _signals.pending


class Lock:
    """As a context manager it serves a few steps that change no job, a finalizer's too."""

    def __init__(self) -> None:
        self.updating = False
        self.guarded = False  # against every signal handler
        self.postponed: deque[Callable[[], object]] = deque()
        # For whoever ends the update, once the lock is released.
        self.duties: dict[Callable[[], None], None] = {}
        self.warnings: list[str] = []

    def guard(self) -> None:
        self.guarded = self.guarded or _signals.install(_is_owned)

    def enter(self) -> bool:
        """Begin an update. False, with nothing taken, if this thread is in the middle of one."""
        _check_stack()
        if not self.guarded:
            self.guard()
        _acquire()
        if self.updating:
            _release()
            return False
        self.updating = True
        while self.postponed:
            self.postponed.popleft()()  # which never raises
        return True

    def leave(self) -> None:
        self.updating = False
        if self.duties or self.warnings:
            duties, warnings, self.duties, self.warnings = self.duties, self.warnings, {}, []
            _release_and_call(duties)
            for message in warnings:
                warn(message)
            return
        _release()
        if _pending_signals:
            _signals.deliver()

    def afterwards(self, duty: Callable[[], None]) -> None:
        """Have `duty` called once the update has ended, and only once. It must not raise."""
        self.duties[duty] = None

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def after_fork(self) -> None:
        """Only the forking thread lives on, so the lock may be held for ever."""
        _mutex._at_fork_reinit()  # type: ignore[attr-defined]
        Lock.__init__(self)

    def __enter__(self) -> None:
        _acquire()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _release()
        if _pending_signals:
            _signals.deliver()


lock = Lock()


def interrupting() -> bool:
    """Whether the caller has interrupted gpuq, as only a finalizer or a logging handler can.

    It may then wait for nothing, not even for the lock: the code beneath it holds something.
    """
    return _is_owned() or (threading.get_ident() != _MAIN_THREAD and on_own_thread())


def update(action: Callable[[], object]) -> None:
    """Change what spans schedulers, such as a tenant. For a finalizer it is done a little later."""
    if interrupting() or not lock.enter():
        lock.postponed.append(action)
        return
    try:
        action()
    finally:
        lock.leave()


def check_may_wait() -> None:
    if interrupting():
        raise GpuqError(
            "This call would wait for gpuq, but comes from a finalizer or a logging handler that "
            "has interrupted gpuq itself. Queue jobs there, and wait for them elsewhere."
        )


@_signals.uninterrupted
def _release_and_call(duties: dict[Callable[[], None], None]) -> None:
    _release()
    for duty in duties:
        duty()

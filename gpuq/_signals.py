"""Keeps signal handlers out of the code that must not be cut short.

Python runs a signal's handler on the main thread, between any two steps of whatever is running, and
the handler may raise, as Ctrl-C's does, or call gpuq. In the middle of an update either would leave
the books in doubt. So every handler is wrapped in a guard. Where the main thread holds the
scheduler's lock, or is in a function marked here, the guard only notes the signal, and its handler
runs as soon as that code has ended. The guard finds out by looking, so until a signal comes, the
guarded code pays for nothing but one look at `pending`.

The other ways fail:

- Masking signals takes two system calls, and another thread would then receive them for Python.
- Compiled code runs no handlers, but it calls some Python, and an install may have none of it.
- Rolling back would need an undo for every step, and the next interrupt would land in the undo.
- Wrapping only the handlers that are there at the start misses later ones. It also shows: asyncio
  and trio take over Ctrl-C only if they find Python's own handler in place.

Hence the guards go in beneath the `signal` module, which goes on showing the application's own
handlers. An exception that is thrown in from outside, by a debugger or PyThreadState_SetAsyncExc,
passes no handler and is not held back.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import operator
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Block = TypeVar("Block")
Handler = Callable[[int, FrameType | None], object]

# The handlers that are held back, by their signal. As in the system, repeats count as one.
pending: dict[int, Handler] = {}
# Runs each handler. The layers above put in one that keeps it out of the blocks that it interrupts.
around_handlers: Callable[[Callable[[], object]], object] = operator.call

_set_handler, _get_handler = _signal.signal, _signal.getsignal
_locked: Callable[[], bool] = bool
# Functions with a local variable `shielded`, which counts as true until it is set.
_wrappers: set[CodeType] = set()
_indivisible: set[CodeType] = set()
_WEAK_MODULES = ("weakref", "_weakrefset")


def install(locked: Callable[[], bool]) -> bool:
    """Guard the handlers, those to come too. `locked` says whether this thread holds the lock.

    Returns whether that is complete: only the main thread can guard those that are set already.
    """
    global _locked
    if _signal.signal is _set_handler:
        _locked, _signal.signal, _signal.getsignal = locked, _set_guarded, _get_unguarded
    if not _in_main_thread():
        return False
    for number in range(1, signal.NSIG):
        if callable(handler := _get_handler(number)) and not isinstance(handler, _Guard):
            _guard_in_place(number, handler)
    return True


def deliver(frame: FrameType | None = None, retrying: bool = False) -> None:
    """Run the handlers that are due, if this is the place for it. They may raise."""
    frame = frame or sys._getframe()
    if not _in_main_thread() or _locked():
        return
    shielded, indivisible = _shelter(frame)
    if shielded:
        return
    if indivisible:
        # Python makes pending calls where it runs handlers. These come back here. Two take
        # turns, since from 3.13 on, Python overlooks a lone one that has added itself again.
        api = ctypes.pythonapi
        for _ in range(1 if retrying else 2):
            api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(_retry))
        return
    for number in sorted(pending.copy()):
        if (handler := pending.pop(number, None)) is not None:
            try:
                _run(handler, number, frame)
            finally:
                if pending:
                    deliver()


def raised_by_handler(error: BaseException) -> bool:
    """Whether it comes from a signal, and not from the code in which it appeared."""
    return any(frame.f_code is _run.__code__ for frame, _ in traceback.walk_tb(error.__traceback__))


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """Hold signals back from the function's first step to its last. It should be brief."""

    def call(*args: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*args, **keywords)
        finally:
            shielded = False  # noqa: F841
            if pending:
                deliver()

    _wrappers.add(call.__code__)
    return functools.wraps(function)(call)


def entering(enter: Callable[[Block], T]) -> Callable[[Block], T]:
    """As `uninterrupted`, for `__enter__`. A handler's error leaves the block, as from its body."""

    def call(self: Any) -> T:
        entered = False
        try:
            try:
                result, entered = enter(self), True
            finally:
                shielded = False  # noqa: F841
                if pending:
                    deliver()
        except BaseException as error:
            if entered:
                self.__exit__(type(error), error, None)
            raise
        return result

    _wrappers.add(call.__code__)
    return functools.wraps(enter)(call)


def interruptible(wait: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
    """Make a call that signals may cut short, even inside an `uninterrupted` one."""
    shielded = False  # noqa: F841
    if pending:
        deliver()
    return wait(*args, **keywords)


def indivisible(function: Callable[P, T]) -> Callable[P, T]:
    """For a few steps, at whose end no handler may run either.

    gpuq's finalizers count as such. A compiled one has no frame, so mark the Python that it calls.
    """
    _indivisible.add(function.__code__)
    return function


class _Guard:
    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        pending[number] = self.handler
        deliver(frame)


class _Retry:
    """A pending call must be in C, and hand on an exception, as the test of a truth value does."""

    def __bool__(self) -> bool:
        if pending:
            deliver(retrying=True)
        return False


_retry = _Retry()


def _run(handler: Handler, number: int, frame: FrameType) -> None:
    around_handlers(functools.partial(handler, number, frame))


def _shelter(frame: FrameType | None) -> tuple[bool, bool]:
    """Whether the frame is under an `uninterrupted` function, and under an `indivisible` one."""
    shielded, indivisible = None, False
    while frame is not None:
        code = frame.f_code
        if code in _wrappers:
            if frame.f_locals.get("shielded", True):
                shielded = True if shielded is None else shielded
            elif code is interruptible.__code__ and shielded is None:
                shielded = False
        elif code in _indivisible or code.co_name == "__del__":
            indivisible = indivisible or frame.f_globals.get("__name__", "").startswith("gpuq.")
        elif code.co_name in ("remove", "_remove"):  # a weak container's callback, such as ours
            indivisible = indivisible or frame.f_globals.get("__name__") in _WEAK_MODULES
        frame = frame.f_back
    return bool(shielded), indivisible


def _set_guarded(number: int, handler: Any, /) -> Any:
    if pending:
        deliver()
    old = _set_handler(number, _Guard(handler) if callable(handler) else handler)
    return old.handler if isinstance(old, _Guard) else old


def _get_unguarded(number: int, /) -> Any:
    handler = _get_handler(number)
    return handler.handler if isinstance(handler, _Guard) else handler


def _guard_in_place(number: int, handler: Handler) -> None:
    """Leave the system's own entry as it is: it may have flags, or a C library's handler."""
    if os.name != "posix":
        _set_handler(number, _Guard(handler))
        return
    sigaction, entry = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(512)
    sigaction(number, None, entry)
    _set_handler(number, _Guard(handler))
    sigaction(number, entry, None)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


_wrappers.add(interruptible.__code__)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pending.clear)

"""Warnings, and the validation layer's messages.

Unconfigured structlog prints to stdout, which is not ours to write to, so these go through
`logging` under the name "gpuq".
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import os
import sys
import threading
from collections import deque

from gpuq._errors import GpuqError
from gpuq._signals import raised_by_handler
from gpuq._threads import OwnThread, on_own_thread

_logger = logging.getLogger("gpuq")
_MOST_WAITING = 1000
_EXIT_SECONDS = 1.0


def warn(message: str) -> None:
    """Whatever a filter or a handler raises, the call or the thread that warns goes on."""
    if on_own_thread():  # which a slow or blocked handler must not hold up
        warn_later(message)
    else:
        _log(message)


@functools.lru_cache(1024)
def warn_once(message: str) -> None:
    warn(message)


def warn_later(message: str) -> threading.Event:
    """Warn from a thread that does nothing else. The event is set once that is done."""
    done = threading.Event()
    _backlog.messages.append((message, done))
    if _backlog.busy.acquire(blocking=False):
        thread = OwnThread("warnings", _backlog.drain, lambda _: _backlog.busy.release())
        thread.hosting = True
        try:
            thread.start()
        except GpuqError:
            _backlog.drain()
    return done


class _Backlog:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.messages: deque[tuple[str, threading.Event]] = deque(maxlen=_MOST_WAITING)
        self.busy = threading.Lock()  # held for the thread that drains it

    def drain(self) -> None:
        while True:
            while self.messages:
                message, done = self.messages.popleft()
                _log(message)
                done.set()
            self.busy.release()
            if not self.messages or not self.busy.acquire(blocking=False):
                return

    def finish(self) -> None:
        if self.busy.acquire(timeout=_EXIT_SECONDS):
            self.busy.release()


_backlog = _Backlog()
atexit.register(_backlog.finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_backlog.reset)


def _log(message: str) -> None:
    try:
        _logger.warning("%s", message)
    except BaseException as error:
        ours = isinstance(threading.current_thread(), OwnThread)
        if not ours and (not isinstance(error, Exception) or raised_by_handler(error)):
            raise
        with contextlib.suppress(Exception):
            sys.stderr.write(f"gpuq: {message} (Logging this raised {type(error).__name__}.)\n")


def validation_message(severity: str, message_id: str, text: str) -> None:
    """Pass one of the layer's messages to structlog if the application has configured it."""
    structlog = sys.modules.get("structlog")
    if structlog is not None and structlog.is_configured():
        emit = getattr(structlog.get_logger("gpuq"), severity)
        emit("vulkan.validation", message_id=message_id, message=text)
    else:
        getattr(_logger, severity)("vulkan.validation %s: %s", message_id, text)


def size_text(nbytes: int) -> str:
    """`nbytes` for a message: exact, and rounded too where that is easier to read."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB")):
        if nbytes >> shift:
            return f"{nbytes} bytes ({nbytes / (1 << shift):.4g} {unit})"
    return f"{nbytes} bytes"

"""gpuq's own threads."""

from __future__ import annotations

import _thread
import sys
import threading
from collections.abc import Callable

from gpuq._errors import GpuqError, UnsupportedError

_starting: set[OwnThread] = set()


class OwnThread(threading.Thread):
    """`on_death` is told if `work` raises, so that nobody waits for the thread in vain."""

    def __init__(
        self, name: str, work: Callable[[], object], on_death: Callable[[BaseException], object]
    ) -> None:
        super().__init__(name=f"gpuq-{name}", daemon=True)
        self.hosting = False  # it is running the application's code, and holds none of our locks
        self._calls = [(work, on_death)]

    def start(self) -> None:
        if (patcher := _thread.get_ident.__module__) != "_thread":
            raise UnsupportedError(
                f"{patcher} has replaced Python's threads with greenlets, but gpuq needs real ones "
                "to wait for the GPU. Use asyncio or threads, or patch with thread=False."
            )
        _starting.add(self)
        try:
            super().start()
        except (RuntimeError, MemoryError) as error:
            _starting.discard(self)
            raise GpuqError(
                f"The thread {self.name} could not start: {error!r}. The process may be at its "
                "limit of threads or of memory: see `ulimit -u -v`, and a container's pids limit."
            ) from None

    def run(self) -> None:
        _starting.discard(self)
        work, on_death = self._calls.pop()  # an ended thread keeps nothing alive
        try:
            work()
        except BaseException as error:
            on_death(error)


def on_own_thread() -> bool:
    """Whether this is one of gpuq's threads, in the middle of its own work."""
    if _starting and _is_starting():
        return True
    thread = threading.current_thread()
    return isinstance(thread, OwnThread) and not thread.hosting


def _is_starting() -> bool:
    """A finalizer may run on a thread before `threading` knows it, while its starter waits."""
    frame = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_name == "_bootstrap" and frame.f_locals.get("self") in _starting

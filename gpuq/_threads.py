"""gpuq's own threads."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable

from gpuq._errors import GpuqError, UnsupportedError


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
        try:
            super().start()
        except (RuntimeError, MemoryError) as error:
            raise GpuqError(
                f"The thread {self.name} could not start: {error!r}. The process may be at its "
                "limit of threads or of memory: see `ulimit -u -v`, and a container's pids limit."
            ) from None

    def run(self) -> None:
        work, on_death = self._calls.pop()  # an ended thread keeps nothing alive
        try:
            work()
        except BaseException as error:
            on_death(error)


def on_own_thread() -> bool:
    """Whether this is one of gpuq's threads, in the middle of its own work."""
    thread = threading.current_thread()
    return isinstance(thread, OwnThread) and not thread.hosting

"""The threads that keep work moving when no caller does."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

# How long the pacer trusts callers to send their own jobs. A shorter period takes the GIL from a
# busy loop more often. A longer one delays a job whose caller blocks right after the call.
_PACE_SECONDS = 0.002


class Runner:
    """A thread that calls `step` for as long as `awake` is set, and sleeps in between.

    `awake` is set and cleared under the engine's lock, so no wake-up is lost.
    """

    def __init__(self, name: str, step: Callable[[], None], period: float = 0.0) -> None:
        self.awake = False
        self._step = step
        self._period = period
        self._stopping = False
        self._bell: SimpleQueue[None] = SimpleQueue()
        self.thread = threading.Thread(target=self._run, name=f"gpuq-{name}", daemon=True)

    def wake(self) -> None:
        self.awake = True
        self.ring()

    def ring(self) -> None:
        """Ask for one step. Takes no lock, so a finalizer may call it."""
        self._bell.put(None)

    def stop(self) -> None:
        self._stopping = True
        self.ring()

    def _run(self) -> None:
        while True:
            if not self.awake:
                self._bell.get()
            elif self._period:
                with contextlib.suppress(Empty):
                    self._bell.get(timeout=self._period)
            while not self._bell.empty():
                self._bell.get()
            if self._stopping:
                del self._step
                return
            self._step()


def pacer(step: Callable[[], None]) -> Runner:
    """Sends the jobs of callers that have no loop, or whose loop is blocked."""
    return Runner("pacer", step, _PACE_SECONDS)


def poller(step: Callable[[], None]) -> Runner:
    """Blocks on one queue's timeline, without the GIL, and feeds the queue its next batch."""
    return Runner("poller", step)

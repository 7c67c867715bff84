"""A thread that repeats one step while there is reason to."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any


class ServiceThread:
    """Calls `step` for as long as `awake` is set, with a `period` in between, and else sleeps.

    `awake` is set and cleared under the engine's lock, so no wake-up is lost.
    """

    def __init__(self, name: str, step: Callable[[], None], period: float) -> None:
        self.awake = False
        self._step: Any = step
        self._period = period
        self._stopping = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self.thread = threading.Thread(target=self._run, name=f"gpuq-{name}", daemon=True)

    def wake(self) -> None:
        self.awake = True
        self.ring()

    def ring(self) -> None:
        """Ask for one step. Takes no lock, so a finalizer may call it."""
        self._wakeups.put(None)

    def stop(self) -> None:
        self._stopping = True
        self.ring()

    def _run(self) -> None:
        while True:
            if not self.awake:
                self._wakeups.get()
            elif self._period:
                with contextlib.suppress(Empty):
                    self._wakeups.get(timeout=self._period)
            while not self._wakeups.empty():
                self._wakeups.get()
            if self._stopping:
                self._step = None  # which holds the engine
                return
            self._step()

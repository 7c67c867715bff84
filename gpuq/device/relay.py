"""Submitting to a queue whose lock an application holds too."""

from __future__ import annotations

import contextlib
import threading
from _queue import SimpleQueue  # gevent replaces the one in `queue`
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from gpuq._errors import GpuqError
from gpuq._threads import OwnThread
from gpuq.device.encoder import Encoder

# The longest that a wait for the application's lock can hold up the closing of the device.
_WAIT_SLICE = 0.05


class Lock(Protocol):
    """What gpuq uses of a `threading.Lock` or `RLock`."""

    def acquire(self, blocking: bool = ..., timeout: float = ..., /) -> bool: ...
    def release(self) -> None: ...
    def __enter__(self) -> object: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


class Relay:
    """Takes a queue's batches without ever waiting for the `shared` lock.

    Batches are submitted under the engine's lock. To wait there would deadlock with an application
    that calls gpuq while it holds `shared`, and would stall every device while it presents a frame.
    So a batch that finds `shared` taken gets its tick at once, and a thread sends it later.

    `own` is the queue's private lock, and guards all that is here. Whoever waits for `shared` holds
    no lock of gpuq's. `tick` is that of the last batch so far.
    """

    def __init__(
        self,
        shared: Lock,
        own: threading.Lock,
        encoder: Encoder,
        tick: int,
        on_failure: Callable[[], None],
    ) -> None:
        self.sent = tick  # that of the last batch that the driver has
        self._shared = shared
        self._own = own
        self._encoder = encoder
        self._on_failure = on_failure
        self._backlog: deque[tuple[int, int, int, bytes]] = deque()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._stopping = False
        self._thread = OwnThread("relay", self._serve, lambda _: on_failure())
        self._thread.start()

    def submit(self, command_buffer: int, queries: int, marks: int, batch: bytes) -> int:
        """As the encoder's. Call under `own`."""
        if self._backlog or not self._shared.acquire(False):
            self._backlog.append((command_buffer, queries, marks, batch))
            self._wakeups.put(None)
            return self.sent + len(self._backlog)
        try:
            self.sent = self._encoder.submit(command_buffer, queries, marks, batch)
        finally:
            self._shared.release()
        return self.sent

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold both locks, with every earlier batch submitted."""
        with self._shared, self._own:
            self._send_backlog()
            yield

    def stop(self) -> None:
        """Batches that are still held back are never sent. Call without `own`."""
        self._stopping = True
        self._wakeups.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while not self._stopping:
            if not self._backlog:
                self._wakeups.get()
            elif self._shared.acquire(True, _WAIT_SLICE):
                try:
                    with self._own:
                        self._send_backlog()
                finally:
                    self._shared.release()

    def _send_backlog(self) -> None:
        while self._backlog and not self._stopping:
            try:
                self.sent = self._encoder.submit(*self._backlog[0])
            except (GpuqError, ValueError, MemoryError):
                # Its tick is already out, so no later batch may take its place.
                self._stopping = True
                self._on_failure()
            else:
                self._backlog.popleft()

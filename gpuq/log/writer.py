"""Takes finished jobs' records to a sink, on a thread of its own."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from _queue import Empty, SimpleQueue  # gevent replaces the one in `queue`
from collections import deque

from gpuq._signals import interruptible, uninterrupted
from gpuq._threads import OwnThread
from gpuq._warn import warn_later
from gpuq.log.sinks import Entry, Sink, as_text

# Events per write: under 1 ms of the GIL. A stage of a replay is never split, however many it has.
_GROUP = 256
# Past this many events, callers wait for the writer, so that memory stays flat and nothing is lost.
BACKLOG = 8192
# A sink that takes this long over one group is stuck. Nobody waits for it then, and entries past
# the limit are counted as lost.
_STUCK_SECONDS = 1.0
_MOST_ENTRIES = 8 * BACKLOG
# Replays that are queued already wait for no writer, and hold 40 bytes here for each step.
_MOST_EVENTS = 1 << 22
# Closing gives up on a sink that has written no event for this long.
_DEAD_SECONDS = 5.0
# Gathering for a moment spares a wake-up, and a fight for the GIL, for each job.
_GATHER_SECONDS = 0.02
_FLUSH_SECONDS = 0.002


class LogWriter:
    """Thread-safe. Whatever the sink does, no call here raises, and no job fails."""

    def __init__(self, sink: Sink) -> None:
        self._entries: deque[tuple[Entry, int]] = deque()  # with the number of their events
        self._sink = sink
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._progress = threading.Condition()
        self._asleep = self._stuck = self._closing = self._closed = False
        self._warned: set[str] = set()
        self._accepted = self._refused = 0  # counted by callers
        self._handled = self._failed = 0  # counted by the writer
        self._thread = OwnThread("log", self._work, self._give_up)
        self._thread.hosting = True  # handlers may call gpuq, and wait for it
        self._thread.start()
        # A child that multiprocessing has forked leaves without running our exit handler.
        util = sys.modules.get("multiprocessing.util")
        self._finalizer = util and util.Finalize(None, self.flush, exitpriority=0)

    @property
    def lost(self) -> int:
        unwritten = self._accepted - self._sink.written if self._closed else self._failed
        return self._refused + unwritten

    def behind(self) -> bool:
        return self._accepted - self._handled >= BACKLOG

    def add(self, entry: Entry, events: int) -> None:
        """Call under the scheduler's lock, and see to it that `nudge` follows."""
        full = len(self._entries) >= _MOST_ENTRIES or self._accepted - self._handled >= _MOST_EVENTS
        if self._closing or full:
            self._refused += events
            return
        self._accepted += events
        self._entries.append((entry, events))

    def nudge(self) -> None:
        """Wake its thread, if that has work. This can take as long as a short job does."""
        if self._asleep and self._entries:
            self._asleep = False
            self._wakeups.put(None)

    @uninterrupted
    def give_way(self) -> None:
        """Let a writer that has fallen behind write one group."""
        if not self._stuck and threading.current_thread() is not self._thread:
            self._wakeups.put(None)
            with self._progress:
                if self.behind() and not self._progress.wait(_STUCK_SECONDS):
                    self._stuck = True
        if self._stuck:
            self._warn_once("is stuck in its file or handler", "Jobs go on; events may be lost.")

    def close(self) -> None:
        """Write what is left, for as long as the sink makes progress."""
        if self._closed:
            return
        self._closing = True
        self._wakeups.put(None)
        if self.flush():
            self._thread.join(_STUCK_SECONDS)
        self._closed = True
        if self._finalizer:
            self._finalizer.cancel()
        if self.lost:
            self._warn_once("is incomplete", f"It lost {self.lost} events in all.")

    def flush(self, patience: float | None = None) -> bool:
        """Wait for the writer to handle all that was added so far. Returns whether it has.

        It gives up after `patience` seconds, or by default once the sink makes no progress.
        """
        if threading.current_thread() is self._thread:
            return False
        target, written, deadline = self._accepted, -1, time.monotonic() + (patience or 0.0)
        while self._handled < target:
            if patience is None and self._sink.written != written:
                written, deadline = self._sink.written, time.monotonic() + _DEAD_SECONDS
            elif time.monotonic() > deadline:
                return False
            self._wakeups.put(None)
            interruptible(time.sleep, _FLUSH_SECONDS)  # a condition's wait would not bear Ctrl-C
        return True

    def _warn_once(self, trouble: str, detail: str) -> None:
        """From another thread: the handler that hangs or raises may get gpuq's warnings too."""
        if trouble in self._warned:
            return
        self._warned.add(trouble)
        warn_later(f"{self._sink.title} {trouble}. {detail}").wait(_STUCK_SECONDS)

    def _give_up(self, error: BaseException) -> None:
        self._closing = self._stuck = self._closed = True
        self._entries.clear()
        self._warn_once("has stopped", f"Its thread raised {as_text(error)}. Jobs go on.")

    def _work(self) -> None:
        while not self._closing or self._entries:
            if self._entries:
                self._write_group()
                continue
            while not self._wakeups.empty():
                self._wakeups.get()
            self._asleep = True
            if not self._entries and not self._closing:
                self._wakeups.get()
            self._asleep = False
            if not self._closing:
                with contextlib.suppress(Empty):  # whoever cannot wait so long says so
                    self._wakeups.get(timeout=_GATHER_SECONDS)
        self._sink.close()

    def _write_group(self) -> None:
        entries, events = [], 0
        while self._entries and events < _GROUP:
            entry, count = self._entries.popleft()
            entries.append(entry)
            events += count
        began = time.perf_counter()
        error = self._sink.write(entries)
        slow = time.perf_counter() - began > _STUCK_SECONDS * max(1, events // _GROUP)
        if error is not None:
            self._failed = self._handled + events - self._sink.written
            self._warn_once(
                "is losing events", f"Writing raised {as_text(error)}. {self._sink.advice}"
            )
        elif self._refused and not self._closing:
            self._warn_once("is losing events", f"They come too fast for it. {self._sink.advice}")
        with self._progress:
            self._handled += events
            self._stuck = slow
            self._progress.notify_all()

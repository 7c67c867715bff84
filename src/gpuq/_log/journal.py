"""Takes finished jobs' records to a sink, on a thread of its own."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from queue import SimpleQueue

from gpuq._log.record import Record
from gpuq._log.sinks import Event, Sink
from gpuq._warn import warn

# Records per write: about 2 ms of the GIL.
_GROUP = 256
# Past this backlog, callers wait for the writer, so that memory stays flat and nothing is lost.
BACKLOG = 8192
# A sink that takes this long over one group is stuck. Nobody waits for it then, and records past
# the limit are counted as lost.
_STUCK_SECONDS = 1.0
_MOST_RECORDS = 8 * BACKLOG
# Gathering for a moment spares a wake-up, and a fight for the GIL, for each job.
_GATHER_SECONDS = 0.005


class Journal:
    """Thread-safe. Whatever the sink does, no call here raises, and no job fails."""

    def __init__(self, sink: Sink) -> None:
        self.records: deque[Record] = deque()
        self._sink = sink
        self._run = os.urandom(6).hex()
        self._epoch = time.time() - time.monotonic()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._progress = threading.Condition()
        self._asleep = self._stuck = self._closing = self._warned = False
        self._refused = self._failed = 0  # apart, since different threads count them
        self._groups = 0
        self._thread = threading.Thread(target=self._work, name="gpuq-log", daemon=True)
        self._thread.start()

    @property
    def lost(self) -> int:
        return self._refused + self._failed

    def add(self, record: Record) -> None:
        """Call under the engine's lock."""
        if self._closing or len(self.records) >= _MOST_RECORDS:
            self._refused += 1
            return
        self.records.append(record)
        if self._asleep:
            self._asleep = False
            self._bell.put(None)

    def give_way(self) -> None:
        """Let a writer that has fallen behind write one group."""
        if not self._stuck and threading.current_thread() is not self._thread:
            with self._progress:
                if len(self.records) >= BACKLOG and not self._progress.wait(_STUCK_SECONDS):
                    self._stuck = True
                    warn("The job log's file or handler is stuck. Jobs go on; events may be lost.")

    def close(self) -> None:
        """Write what is left, for as long as the sink makes progress."""
        if self._closing:
            return
        self._closing = True
        self._bell.put(None)
        groups = -1
        while self._groups != groups and threading.current_thread() is not self._thread:
            groups = self._groups
            self._thread.join(5 * _STUCK_SECONDS)
        self._refused += len(self.records)  # none, unless the sink is stuck
        if self.lost:
            warn(f"The job log lost {self.lost} events in all.")

    def _work(self) -> None:
        while self.records or not self._closing:
            if self.records:
                self._write_group()
                continue
            self._asleep = True
            if not self.records:
                self._bell.get()
            if not self._closing:
                time.sleep(_GATHER_SECONDS)
        self._sink.close()

    def _write_group(self) -> None:
        events: list[Event] = []
        while self.records and len(events) < _GROUP:
            record = self.records.popleft()
            events.append((record.head(self._run, self._epoch), record.context))
            record.context = None  # its job may be kept for long
        lost, error = self._sink.write(events)
        self._failed += lost
        if error is not None and not self._warned:
            self._warned = True
            warn(
                f"The job log is losing events: {error!r}. Jobs go on, and "
                "gpuq.stats().events_lost counts them."
            )
        with self._progress:
            self._groups += 1
            self._stuck = False
            self._progress.notify_all()

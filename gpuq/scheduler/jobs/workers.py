"""Threads that do what is too slow for an event loop's thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from itertools import chain
from time import perf_counter

from gpuq._errors import GpuqError
from gpuq._threads import OwnThread
from gpuq.scheduler.core.lock import lock

# Takes the time when the work began, or 0 if no thread could be had, and its error.
Done = Callable[[float, Exception | None], None]


class WorkerPool:
    """Runs tasks on threads that start as they are needed. Thread-safe.

    Tasks with one key start in order. Keys take turns, so that one stream holds up no other.
    """

    def __init__(self, name: str, size: int, on_death: Callable[[BaseException], None]) -> None:
        self.threads: list[threading.Thread] = []
        self.name = name
        self._size = size
        self._on_death = on_death
        self._starting = 0
        # Callers' threads take it only under the lock, where a finalizer's call may meet it again.
        self._changed = threading.Condition(threading.RLock())
        self._queues: dict[object, deque[tuple[Callable[[], object], Done]]] = {}
        self._asleep = 0
        self._stopping = False
        self._halt: Exception | None = None

    def run(self, key: object, work: Callable[[], object], done: Done) -> None:
        """Under the lock: have `work` called, and then `done`."""
        with self._changed:
            self._queues.setdefault(key, deque()).append((work, done))
            if self._summon():
                lock.afterwards(self._start_thread)

    def halt(self, error: Exception) -> None:
        """Fail every task that has not begun."""
        self._halt = error

    def stop(self) -> list[threading.Thread]:
        """Have the threads end once no task is left, and return them."""
        with lock, self._changed:
            self._stopping = True
            self._changed.notify_all()
        return self.threads

    def _summon(self) -> bool:
        """Wake a thread for a task that is waiting. Returns whether one should be started."""
        if self._asleep:
            self._asleep -= 1
            self._changed.notify()
            return False
        return len(self.threads) < self._size

    def _start_thread(self) -> None:
        """Call with no lock held: a finalizer may run on the thread before it reports for work."""
        with lock, self._changed:
            if self._stopping or len(self.threads) + self._starting >= self._size:
                return
            self._starting += 1
        thread, failure = OwnThread(self.name, self._work, self._on_death), None
        try:
            thread.start()
        except GpuqError as error:
            failure = error.with_traceback(None)
        with lock, self._changed:
            self._starting -= 1
            if failure is None:
                self.threads.append(thread)
            if self.threads or self._starting:
                return
            stranded, self._queues = self._queues, {}
        for _, done in chain(*stranded.values()):
            done(0.0, failure)

    def _work(self) -> None:
        while self._do_task():
            pass

    def _do_task(self) -> bool:
        """Its own frame, so that a sleeping thread holds on to nothing of the last task."""
        with self._changed:
            while not self._queues:
                if self._stopping:
                    return False
                self._asleep += 1
                self._changed.wait()
            work, done = self._take()
            more = bool(self._queues) and self._summon()
        if more:
            self._start_thread()
        began, failure = perf_counter(), self._halt
        try:
            if failure is None:
                work()
        except Exception as error:
            failure = error
        del work
        done(began, failure)
        return True

    def _take(self) -> tuple[Callable[[], object], Done]:
        key = next(iter(self._queues))
        queue = self._queues.pop(key)
        task = queue.popleft()
        if queue:
            self._queues[key] = queue
        return task

"""Threads that do what is too slow for an event loop's thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from time import perf_counter

from gpuq._errors import GpuqError
from gpuq._threads import OwnThread
from gpuq.memory.transfer import BounceBuffer, Dma, TransferStep
from gpuq.scheduler.core.lock import lock

# Takes the time when the first step began, or 0 if no thread could be had, and the first error.
Done = Callable[[float, Exception | None], None]


class _Task:
    def __init__(self, first: TransferStep, rest: Iterator[TransferStep], done: Done) -> None:
        self.next: TransferStep | None = first
        self.rest = rest
        self.done = done
        self.running = 0
        self.began = 0.0
        self.error: Exception | None = None


class WorkerPool:
    """Runs the steps of tasks side by side, on threads that start as they are needed.

    Tasks with one key start in order, so that a pipeline's early chunks finish early. Keys take
    turns step by step, so that one stream's gigabytes do not hold up another's megabyte.
    Thread-safe.
    """

    def __init__(self, name: str, size: int, on_death: Callable[[BaseException], None]) -> None:
        self.threads: list[threading.Thread] = []
        self.name = name
        self._size = size
        self._on_death = on_death
        self._starting = 0
        # Callers' threads take it only under the lock, where a finalizer's call may meet it again.
        self._changed = threading.Condition(threading.RLock())
        self._queues: dict[object, deque[_Task]] = {}
        self._asleep = 0
        self._stopping = False
        self._halt: Exception | None = None

    def run(self, key: object, steps: Iterator[TransferStep], done: Done) -> bool:
        """Under the lock: have `done` called once `steps` have run. False if there are none."""
        first = next(steps, None)
        if first is None:
            return False
        task = _Task(first, steps, done)
        if isinstance(first, Dma) and not self._queues and 0 < self._asleep == len(self.threads):
            task.began = perf_counter()
            first.begin()  # a thread takes 0.3 ms to wake, and there is nobody to be fair to
        with self._changed:
            self._queues.setdefault(key, deque()).append(task)
            if self._summon():
                lock.afterwards(self._start_thread)
        return True

    def halt(self, error: Exception) -> None:
        """Fail every step that has not begun."""
        self._halt = error

    def stop(self) -> list[threading.Thread]:
        """Have the threads end once no step is left, and return them."""
        with lock, self._changed:
            self._stopping = True
            self._changed.notify_all()
        return self.threads

    def _summon(self) -> bool:
        """Wake a thread for a step that is waiting. Returns whether one should be started."""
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
        for task in chain(*stranded.values()):
            task.done(0.0, failure)

    def _work(self) -> None:
        bounce = BounceBuffer()
        while (ok := self._do_step(bounce)) is not None:
            if not ok:
                bounce = BounceBuffer()  # a failed DMA may yet write to the old one

    def _do_step(self, bounce: BounceBuffer) -> bool | None:
        """Its own frame, so that a sleeping thread holds on to nothing of the last task."""
        with self._changed:
            while not self._queues:
                if self._stopping:
                    return None
                self._asleep += 1
                self._changed.wait()
            task, step = self._take()
            more = bool(self._queues) and self._summon()
        if more:
            self._start_thread()
        ok = True
        if task.error is None or isinstance(step, Dma):  # it may have begun
            try:
                step(bounce)
            except Exception as error:
                task.error, ok = task.error or error, False
        with self._changed:
            task.running -= 1
            finished = task.next is None and not task.running
        del step
        if finished:
            task.done(task.began, task.error)
        return ok

    def _take(self) -> tuple[_Task, TransferStep]:
        key = next(iter(self._queues))
        queue = self._queues.pop(key)
        task = queue[0]
        step = task.next
        assert step is not None
        task.error = task.error or self._halt
        try:
            task.next = None if task.error else next(task.rest, None)
        except MemoryError as error:
            task.next, task.error = None, error
        task.running += 1
        task.began = task.began or perf_counter()
        if task.next is None:
            queue.popleft()
        if queue:
            self._queues[key] = queue
        return task, step

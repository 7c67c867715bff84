"""How a task or a thread waits for a job, and is woken."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from queue import Empty
from time import perf_counter
from typing import Any

from gpuq._errors import ArgumentError
from gpuq._warn import warn
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.loops import Loop, Waiter
from gpuq.scheduler.core.waiters import ThreadWaiter

# A wake-up through the poller costs about 60 µs, three times a short job. So the waiting side
# looks for itself first, for this long: half as much again as the longest that counts as short.
_POLL_SECONDS = 750e-6
# A blocked thread comes up this often, for a Ctrl-C that another thread received.
_NAP_SECONDS = 0.1


class LoopPoller:
    """One loop's attention: it sends the jobs of a turn at its end, and looks for short ones."""

    def __init__(self, engine: Any, loop: Loop | None) -> None:
        self.engine = engine
        self.loop = loop
        self.scheduled = False
        self.wanted = False
        self.until = 0.0

    def request(self) -> None:
        self.wanted, self.until = True, 0.0
        if not self.scheduled:
            self._schedule()

    def turn(self) -> None:
        loop = self.loop
        assert loop is not None
        self.scheduled = False
        if not self.wanted:
            return
        self._schedule()  # now, while the GPU works, rather than between its end and the next job
        if not self.until:
            self.until = perf_counter() + _POLL_SECONDS
        loop.expected = True
        try:
            self.wanted = self.engine.poll(self.until)
        finally:
            loop.drain()

    def _schedule(self) -> None:
        assert self.loop is not None
        try:
            self.loop.soon(self.turn)
            self.scheduled = True
        except RuntimeError:
            pass  # the loop is shutting down, and the flusher will notice


class Waits:
    def __init__(self, engine: Any) -> None:
        self.engine = engine
        self.awaited: set[BaseJob] = set()
        self.broken: BaseException | None = None
        # Filled under the lock, and emptied by `notify` outside it: both can run foreign code.
        self.woken: deque[Loop] = deque()
        self.warnings: deque[str] = deque()
        self.news = False
        self.last_woken: Loop | None = None
        self.recent = LoopPoller(engine, None)
        self.watches = threading.local()

    def watch(self, loop: Loop) -> None:
        watch = self.recent
        if watch.loop is not loop:
            watch = getattr(self.watches, "watch", watch)
            if watch.loop is not loop:
                watch = self.watches.watch = LoopPoller(self.engine, loop)
            self.recent = watch
        watch.request()

    def attend(self, job: BaseJob, waiter: Waiter) -> None:
        """Have a task's `waiter` resumed once `job` is settled."""
        if not self._add(job, waiter):
            waiter.resume()
            return
        # With no other task's jobs to merge with, waiting for the end of the turn only costs time.
        if not job.sent and job.stream is not None and job.stream.pending == self.engine.live:
            self.engine.poll(-1.0)
        assert waiter.loop is not None
        self.watch(waiter.loop)

    def block(self, job: BaseJob, timeout: float | None) -> None:
        now = perf_counter()
        try:
            deadline = now + (1e18 if timeout is None else timeout)
        except TypeError:
            raise ArgumentError(f"timeout must be seconds or None, not {timeout!r}.") from None
        until = max(now, min(deadline, now + _POLL_SECONDS))
        waiter = ThreadWaiter()
        try:
            self._add(job, waiter)
            while self.engine.poll(until) and not job.settled:
                pass
            while not job.settled:
                left = deadline - perf_counter()
                if not left > 0:
                    raise TimeoutError(
                        f"{job.name} is not done after {timeout} s. It goes on: wait for it again."
                    )
                with contextlib.suppress(Empty):
                    waiter.wakeups.get(timeout=min(left, _NAP_SECONDS))
        finally:
            waiter.over = True

    def settle(self, job: BaseJob, failure: BaseException | None) -> bool:
        """Make the outcome visible, under the lock. Returns whether anybody is waiting for it."""
        if job.settled:
            return False
        if failure is not None:
            job.failure, job.value = failure, None
        job.settled = True
        waiter, job.waiter = job.waiter, None
        if waiter is None:
            return False
        self.awaited.discard(job)
        heard = False
        while waiter is not None:
            heard = heard or not waiter.over
            if waiter.loop is None:
                waiter.resume()
            else:
                waiter.loop.inbox.append(waiter)
                if waiter.loop is not self.last_woken:
                    self.last_woken = waiter.loop
                    self.woken.append(waiter.loop)
                    self.news = True
            later, waiter.next = waiter.next, None
            waiter = later
        return heard

    def abandon(self, error: BaseException) -> None:
        """End every wait, present and future, with `error`. Call under the lock."""
        self.broken = error
        for job in list(self.awaited):
            self.settle(job, error)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.news = True

    def notify(self) -> None:
        """Call after each release of the lock."""
        if not self.news:
            return
        self.news = False
        try:
            while self.woken:
                loop = self.woken.popleft()
                self.last_woken = None  # before the delivery, which so covers all that was added
                loop.deliver()
        except IndexError:
            pass  # another thread took the last one
        while self.warnings:
            with contextlib.suppress(IndexError):
                warn(self.warnings.popleft())

    def _add(self, job: BaseJob, waiter: Waiter) -> bool:
        """Takes no lock: it links the waiter and then reads `settled`, and `settle` the reverse.

        So at least one side sees the other. If both do, resuming twice is harmless.
        """
        self.awaited.add(job)
        while job.waiter is not None and job.waiter.over:  # left behind by a timeout
            job.waiter = job.waiter.next
        waiter.next, job.waiter = job.waiter, waiter
        if self.broken is not None:
            self.settle(job, self.broken)
        if job.settled:
            self.awaited.discard(job)
            return False
        return True

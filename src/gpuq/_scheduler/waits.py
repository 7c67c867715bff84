"""How a task or a thread waits for a job, and is woken."""

from __future__ import annotations

import threading
from collections import deque
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from gpuq._errors import ArgumentError
from gpuq._scheduler.job import Work
from gpuq._scheduler.loops import Loop, Sleeper
from gpuq._warn import warn

# A wake-up through the poller costs about 60 µs, three times a short job. So the waiting side
# looks for itself first, for this long.
_LOOK_SECONDS = 400e-6
# A blocked thread comes up this often, for a Ctrl-C that another thread received.
_NAP_SECONDS = 0.1


class Watch:
    """One loop's attention: it sends the jobs of a turn at its end, and looks for short ones."""

    def __init__(self, engine: Any, loop: Loop | None) -> None:
        self.engine = engine
        self.loop = loop
        self.scheduled = False
        self.until = 0.0

    def request(self) -> None:
        self.until = 0.0
        if not self.scheduled:
            self._schedule()

    def turn(self) -> None:
        self.scheduled = False
        if not self.until:
            self.until = monotonic() + _LOOK_SECONDS
        if self.engine.look(self.until):
            self._schedule()

    def _schedule(self) -> None:
        assert self.loop is not None
        self.scheduled = True
        self.loop.soon(self.turn)


class Waits:
    def __init__(self, engine: Any) -> None:
        self.engine = engine
        self.lock = engine.lock
        self.awaited: set[Work] = set()
        self.broken: BaseException | None = None
        # Filled under the lock, and emptied by `notify` outside it: both can run foreign code.
        self.woken: deque[Loop] = deque()
        self.last_woken: Loop | None = None
        self.warnings: deque[str] = deque()
        self.recent = Watch(engine, None)
        self.watches = threading.local()

    def watch(self, loop: Loop) -> None:
        watch = self.recent
        if watch.loop is not loop:
            watch = getattr(self.watches, "watch", watch)
            if watch.loop is not loop:
                watch = self.watches.watch = Watch(self.engine, loop)
            self.recent = watch
        watch.request()

    def attend(self, job: Work, loop: Loop, waiter: Any) -> None:
        """Have `loop` resume `waiter` once `job` is settled."""
        if not self._add(job, loop, waiter):
            loop.resume(waiter)
            return
        # With no other task's jobs to merge with, waiting for the end of the turn only costs time.
        if not job.sent and job.stream is not None and job.stream.pending == self.engine.live:
            self.engine.advance()
        self.watch(loop)

    def block(self, job: Work, timeout: float | None) -> None:
        try:
            deadline = monotonic() + (float("inf") if timeout is None else timeout)
        except TypeError:
            raise ArgumentError(f"timeout must be seconds or None, not {timeout!r}.") from None
        until = min(deadline, monotonic() + _LOOK_SECONDS)
        while self.engine.look(until) and not job.settled:
            pass
        if job.settled:
            return
        waiter: SimpleQueue[None] = SimpleQueue()
        try:
            self._add(job, Sleeper(None), waiter)
            while not job.settled:
                left = deadline - monotonic()
                if not left > 0:
                    raise TimeoutError(
                        f"{job.name} is not done after {timeout} s. It keeps running."
                    )
                try:  # noqa: SIM105
                    waiter.get(timeout=min(left, _NAP_SECONDS))
                except Empty:
                    pass
        finally:
            waiter.put(None)

    def settle(self, job: Work, failure: BaseException | None) -> bool:
        """Make the outcome visible, under the lock. Returns whether a failure reaches anybody."""
        if job.settled:
            return False
        if failure is not None:
            job.failure, job.value = failure, None
        job.settled = True
        waiters, job.waiters = job.waiters, None
        if waiters is None:
            return False
        self.awaited.discard(job)
        heard = False
        for loop, waiter in waiters:
            heard = heard or (failure is not None and not loop.abandoned(waiter))
            loop.inbox.append(waiter)
            if loop is not self.last_woken:
                self.last_woken = loop
                self.woken.append(loop)
        return heard

    def abandon(self, error: BaseException) -> None:
        """End every wait, present and future, with `error`. Call under the lock."""
        self.broken = error
        for job in list(self.awaited):
            self.settle(job, error)

    def notify(self) -> None:
        """Call after each release of the lock."""
        try:
            while self.woken:
                loop = self.woken.popleft()
                self.last_woken = None  # before the delivery, which so covers all that was added
                loop.deliver()
            while self.warnings:
                warn(self.warnings.popleft())
        except IndexError:
            pass  # another thread took the last one, and sees to the rest

    def _add(self, job: Work, loop: Loop, waiter: Any) -> bool:
        with self.lock:
            if self.broken is not None:
                self.settle(job, self.broken)
            if job.settled:
                return False
            waiters = job.waiters
            if waiters is None:
                job.waiters = [(loop, waiter)]
                self.awaited.add(job)
                return True
            count = len(waiters)
            if count >= 8 and not count & (count - 1):  # timeouts leave waiters behind
                waiters[:] = [entry for entry in waiters if not entry[0].abandoned(entry[1])]
            waiters.append((loop, waiter))
            return True

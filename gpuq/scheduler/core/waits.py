"""How a task or a thread waits for a job, and is woken."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from functools import partial
from queue import Empty
from time import perf_counter
from typing import Any

from gpuq._errors import ArgumentError, JobCancelledError
from gpuq._warn import warn
from gpuq.scheduler.core.failures import Failures
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.loops import Loop, Waiter
from gpuq.scheduler.core.monitor import Monitor
from gpuq.scheduler.core.waiters import ThreadWaiter

# A wake-up through the poller costs about 60 µs, three times a short job. So the waiting side
# polls for itself first, for this long: half as much again as the longest that counts as short.
_POLL_SECONDS = 750e-6
# A blocked thread comes up this often, for a Ctrl-C that another thread received.
_NAP_SECONDS = 0.1


class LoopHook:
    """Has one loop send the jobs of a turn at its end, and poll for short ones."""

    def __init__(self, monitor: Monitor, loop: Loop | None) -> None:
        self.monitor = monitor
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
            self.wanted = self.monitor.poll(self.until)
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
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.awaited: set[BaseJob] = set()
        self.failures = Failures(self.warn)
        # Filled under the lock, and emptied by `notify` outside it: both can run foreign code.
        self.woken: deque[Loop] = deque()
        self.warnings: deque[str] = deque()
        self.news = False
        self.last_woken: Loop | None = None
        self.recent = LoopHook(monitor, None)
        self.hooks = threading.local()

    def watch(self, loop: Loop) -> None:
        hook = self.recent
        if hook.loop is not loop:
            hook = getattr(self.hooks, "hook", hook)
            if hook.loop is not loop:
                hook = self.hooks.hook = LoopHook(self.monitor, loop)
            self.recent = hook
        hook.request()

    def add_waiter(self, job: BaseJob, waiter: Waiter) -> None:
        """Have a task's `waiter` resumed once `job` is settled."""
        if not self._add(job, waiter):
            waiter.resume()
            return
        # With no other task's jobs to merge with, waiting for the end of the turn only costs time.
        if not job.sent and job.stream is not None and job.stream.pending == self.monitor.live:
            self.monitor.poll(-1.0)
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
            while self.monitor.poll(until) and not job.settled:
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

    def outcome(self, job: BaseJob) -> Any:
        """Give a settled job's result, or raise its error, which then counts as seen."""
        if job.failure is None:
            return job.value
        job.heard = False
        self.failures.seen(job)
        raise job.failure.with_traceback(None)

    def report_unseen(self, job: BaseJob) -> None:
        """A waiter was cancelled. If the job had just failed, nobody has seen why."""
        if job.heard and job.failure is not None and not self.monitor.inside_here():
            job.heard = False
            self.monitor.locked(partial(self.failures.record, job, job.failure))

    def cancel(self, job: BaseJob) -> bool:
        error = JobCancelledError(f"{job.name} was cancelled before it ran.")
        return bool(self.monitor.locked(lambda: not job.settled and self.drop(job, error)))

    def drop(self, job: BaseJob, error: JobCancelledError) -> bool:
        """Under the lock: make `job` do nothing, unless it is too late."""
        if job.begun() or job.error is not None:
            return False
        job.fail(error)
        for part in job.parts():
            if not part.sent:
                part.fail(error)
                part.release()
        self.settle(job, error)
        return True

    def abandon(self) -> None:
        """Under the lock: end every wait, since the scheduler has broken down."""
        for job in list(self.awaited):
            self.settle(job, self.monitor.refusal)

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
        if self.monitor.broken:
            self.settle(job, self.monitor.refusal)
        if job.settled:
            self.awaited.discard(job)
            return False
        return True

"""The scheduler's core: one lock, and the three moments in a job's life that take it.

A job is enqueued by its caller, sent when its turn comes, and retired when it has run. There is no
scheduling thread: whoever has reason to, advances, and so does all that can be done.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol, TypeVar

from gpuq._errors import ClosedError, GpuqError
from gpuq._warn import warn
from gpuq.log.writer import BACKLOG, LogWriter
from gpuq.scheduler.batcher import Batcher
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.failures import Failures
from gpuq.scheduler.core.fairness import LOW, NORMAL, FairQueue
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.loops import running_loop
from gpuq.scheduler.core.options import Options
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.core.streams import StreamLimit, Streams, StreamState
from gpuq.scheduler.core.waits import Waits
from gpuq.scheduler.devices import DeviceManager
from gpuq.scheduler.jobs.host import Workers
from gpuq.scheduler.jobs.sync import Marker
from gpuq.scheduler.progress import Progress
from gpuq.scheduler.tracer import Tracer

T = TypeVar("T")

_NORMAL = NORMAL

# One for all engines, since borrows on host arrays and scopes span them. Little is lost: what it
# guards is Python, which the GIL serializes anyway.
LOCK = threading.RLock()
_acquire = LOCK.acquire
_release = LOCK.release


class Freeable(Protocol):
    def free(self) -> None: ...


class Engine:
    def __init__(self, options: Options, log_writer: LogWriter | None) -> None:
        self.options = options
        self.migrate = options.migrate
        self.most_jobs = options.max_batch_jobs

        self.lock = LOCK
        self.inside = False  # with the RLock, turns re-entry from a finalizer into an error
        self.refusal: GpuqError | None = None  # why no call is taken any more
        self.last_id = 0
        self.live = 0
        self.fresh = 0  # jobs enqueued since the last advance
        self.host = FairQueue(False)
        self.batchers: list[Batcher] = []
        self.open_devices: list[OpenDevice] = []
        # Finalizers append to these two, and take no lock.
        self.dropped: deque[Freeable] = deque()
        self.garbage: deque[Callable[[], None]] = deque()

        self.streams = Streams(StreamLimit(options.max_pending_jobs, options.max_staged_bytes))
        self.waits = Waits(self)
        self.failures = Failures(self.waits.warn)
        self.workers = Workers(self)
        self.manager = DeviceManager(self)
        self.devices = self.manager.devices
        self.log_writer = log_writer
        self.tracer = Tracer(log_writer) if options.timing or log_writer is not None else None
        self.progress = Progress(self)
        self.progress.flusher.thread.start()

    # Enqueueing

    def enqueue(self, job: BaseJob, scope: ScopeState | None) -> None:
        """Give `job` its place in the order. If this raises, nothing was queued."""
        loop = running_loop()
        stream = self.streams.current(loop, job.state)
        if stream.full():
            self._wait_at_limit(stream)
        if self.log_writer is not None and len(self.log_writer.records) >= BACKLOG:
            self.log_writer.give_way()
        if scope is not None:
            scope = scope.active()
        try:
            _acquire()  # `with` would add a tenth to the call
            self._enqueue(job, stream, scope, loop is not None)
        finally:
            try:  # noqa: SIM105  # not in a function: Ctrl-C can land at the start of one
                _release()
            except RuntimeError:
                pass  # Ctrl-C came while waiting for it
        self.waits.notify()
        if loop is not None:
            self.waits.watch(loop)

    def _enqueue(
        self, job: BaseJob, stream: StreamState, scope: ScopeState | None, in_loop: bool
    ) -> None:
        if self.inside or self.refusal is not None:
            self.refuse()
        self.inside = True
        try:
            self._reserve(job)
            try:
                self.enter(job, stream, scope)
                self.fresh += 1
                if self.fresh >= self.most_jobs:
                    self._advance()
                    self.progress.attend()
                elif not self.progress.flusher.awake:
                    self.progress.attend()
                    self.progress.attended = in_loop  # a loop sends at the end of its turn
            except BaseException as error:
                self.break_down(error)
                raise
        finally:
            self.inside = False

    def enter(self, job: BaseJob, stream: StreamState, scope: ScopeState | None) -> None:
        self.register(job)
        job.stream, job.scope = stream, scope
        if self.tracer is not None:
            self.tracer.begin(job, None)
        priority = _NORMAL if job.counted else LOW
        if scope is not None:
            priority = scope.priority
            if job.group is None:
                scope.add(job)
        fair_queue = job.fair_queue(priority)
        if job.opened is not None and job.opened.memory.lost is not None:
            fair_queue = (
                None  # lost since the call began, and nobody may be left to serve its queues
            )
        job.flow = stream.flow(self.host if fair_queue is None else fair_queue, priority)
        if job.counted:
            device = job.state
            if job.group is None:
                device.jobs += 1
                device.pending += 1
            device.epoch.pending += 1
            job.device_epoch, job.stream_epoch = device.epoch, stream.count(job.staged)
        job.waiting += 1
        if job.after is not None:
            for producer in job.after:
                job.follow(producer)
        job.enter()
        if job.record is not None:
            job.record.turn += job.record.lapse(perf_counter())  # the call's own time
        job.unblock()

    def register(self, job: BaseJob) -> None:
        if not job.id:
            self.last_id += 1
            job.id = self.last_id
        self.live += 1
        if job.opened is not None:
            job.opened.live += 1

    def mark(self, marker: Marker) -> Marker:
        """Enqueue a marker. It is exempt from the stream's bound, and works while closing."""
        stream = self.streams.current(running_loop(), marker.state)
        self.locked(lambda: self.enter(marker, stream, None))
        return marker

    def room(self, stream: StreamState) -> Marker:
        """A marker for when `stream` is under its bound."""
        return self.mark(Marker(stream.device, "ready", stream.hold))

    def check_open(self) -> None:
        if self.refusal is not None:
            self.refuse()

    def inside_here(self) -> bool:
        """Whether this thread is in the middle of a change, as only a finalizer can find it."""
        with self.lock:
            return self.inside

    def refuse(self) -> None:
        """Raise the reason why no call can be taken now."""
        if self.refusal is not None:
            raise type(self.refusal)(*self.refusal.args) from self.refusal.__cause__
        raise GpuqError(
            "gpuq was called from a finalizer or a signal handler that interrupted gpuq itself. "
            "Make the call from ordinary code."
        )

    def _reserve(self, job: BaseJob) -> None:
        try:
            job.reserve()
        except BaseException:
            for part in job.parts():
                part.release()
            raise

    def _wait_at_limit(self, stream: StreamState) -> None:
        self.check_open()
        if not stream.limit.met:
            stream.limit.met = True
            warn(
                f"A stream has {stream.pending} jobs and {stream.staged} staged bytes pending, "
                "which is its bound, so calls now block their thread until the GPU catches up. To "
                "wait without blocking, `await gpuq.current_stream().ready()` before each call."
            )
        self.room(stream).result()

    # Advancing

    def poll(self, until: float) -> bool:
        """Retire what has run, send what can go, and spin briefly for what is about to finish.

        Returns True if the caller should look again. Once `until` has passed, or with nothing short
        in flight, the pollers take over. A negative `until` comes from a caller who will be back.
        """
        return bool(self._change(self._poll, until))

    def locked(self, action: Callable[[], T]) -> T | None:
        """Run `action` under the lock, then advance, and leave the rest to the pollers.

        `action` may raise only where the engine's state is beyond repair.
        """
        return self._change(self._perform, action)  # type: ignore[no-any-return]

    def catch_up(self) -> None:
        """Only advance, and leave the rest to the pollers."""
        self._change(self._perform, None)

    def _change(self, step: Callable[[Any], Any], argument: object) -> Any:
        """The way in for all but a new job. Once the engine has broken down, it does nothing."""
        try:
            _acquire()
            if self.inside:
                self.refuse()
            if self.waits.broken is not None:
                return None
            self.inside = True
            try:
                result = step(argument)
            except BaseException as error:
                self.break_down(error)
                raise
            finally:
                self.inside = False
        finally:
            try:  # noqa: SIM105  # as in `enqueue`
                _release()
            except RuntimeError:
                pass
        self.waits.notify()
        return result

    def _perform(self, action: Callable[[], object] | None) -> object:
        result = None if action is None else action()
        self._advance()
        self.progress.hand_over()
        return result

    def _poll(self, until: float) -> bool:
        progress, live = self.progress, self.live
        self._advance()
        again = until < 0
        if not again and progress.expects_soon():
            now = perf_counter()
            again = now < until
            if again and self.live == live and progress.spin(now):
                self._advance()
                again = progress.expects_soon()
        if again:
            progress.attend()
        elif self.live:
            progress.attended = False
            progress.hand_over()
        else:  # it saw everything through, and a poller would only compete with its next job
            progress.attended = True
        return again

    def _advance(self) -> None:
        self.fresh = 0
        for batcher in self.batchers:
            done = batcher.collect()
            if done is not None:
                for batch in done:
                    for job in batch.jobs:
                        self.retire(job)
        progress = True
        while progress:
            progress = False
            while self.dropped:
                self.dropped.popleft().free()
            if self.host.heap:
                self._run_host_jobs()
                progress = True
            for batcher in self.batchers:
                if batcher.send():
                    progress = True
            if not progress:  # last, since the jobs that have just started may free memory
                for opened in self.open_devices:
                    if opened.waiting and opened.residency.grant_waiting():
                        progress = True
        if self.garbage or self.manager.lost:
            self.manager.clear_away()

    def _run_host_jobs(self) -> None:
        while (flow := self.host.turn()) is not None:
            job = flow.first()
            flow.pop()
            if job.flow is flow and job.take_turn() and job.start():
                self.retire(job)

    # Retiring

    def retire(self, job: BaseJob) -> None:
        job.release()
        job.retired = True
        job.leave()
        self.live -= 1
        if job.opened is not None:
            job.opened.live -= 1
        if job.record is not None:
            assert self.tracer is not None
            self.tracer.end(job)
        error = job.error
        heard = self.waits.settle(job, error)
        if error is not None and not job.internal:
            job.heard = heard
            if not heard:
                self.failures.record(job, error)
        job.release_followers()
        if job.counted:
            self._uncount(job)
        if job.scope is not None:
            job.scope.remove(job)
        # A retired job may be kept for long, and must keep nothing but its outcome.
        job.after = None
        job.opened = job.flow = job.device_epoch = job.stream_epoch = None

    def _uncount(self, job: BaseJob) -> None:
        stream = job.stream
        assert stream is not None
        assert job.device_epoch is not None
        assert job.stream_epoch is not None
        if job.group is None:
            job.state.pending -= 1
        job.device_epoch.leave()
        job.stream_epoch.leave()
        stream.uncount(job.staged)

    # Finalizers

    def drop(self, thing: Freeable) -> None:
        if self.open_devices:  # once closed, nobody would empty the queue
            self.dropped.append(thing)
            if not self.progress.flusher.awake:
                self.progress.flusher.ring()

    def defer(self, release: Callable[[], Any]) -> None:
        if self.refusal is None:
            self.garbage.append(release)
            self.progress.flusher.ring()

    def break_down(self, cause: BaseException) -> None:
        """An exception has cut a change short. Nothing can be trusted now, but nobody may hang."""
        error = ClosedError(
            f"The scheduler was stopped by {cause!r} in the middle of an update, so its jobs and "
            "buffers are gone. Calls on new buffers start a new default scheduler."
        )
        error.__cause__ = cause
        self.refusal = error
        self.waits.abandon(error)
        self.waits.notify()

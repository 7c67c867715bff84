"""The scheduler's core: one lock, and the three moments in a job's life that take it.

A job is enqueued by its caller, sent when its turn comes, and retired when it has run. There is no
scheduling thread: whoever has reason to, advances, and so does all that can be done.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol, TypeVar

from gpuq._errors import ClosedError, GpuqError
from gpuq._log.journal import BACKLOG, Journal
from gpuq._scheduler import poller
from gpuq._scheduler.batcher import Batcher
from gpuq._scheduler.chores import Chores
from gpuq._scheduler.failures import Failures
from gpuq._scheduler.fairness import LOW, NORMAL, Rota
from gpuq._scheduler.fleet import Fleet
from gpuq._scheduler.job import Work
from gpuq._scheduler.loops import running_loop
from gpuq._scheduler.markers import Marker
from gpuq._scheduler.options import Options
from gpuq._scheduler.port import Port
from gpuq._scheduler.scopes import ScopeState
from gpuq._scheduler.streams import Streams, StreamState
from gpuq._scheduler.tracer import Tracer
from gpuq._scheduler.waits import Waits
from gpuq._warn import warn

T = TypeVar("T")

_NORMAL = NORMAL
# Work in flight that is expected to take less than this is worth a caller's look.
_SHORT_SECONDS = 400e-6
# One look holds its thread for no longer than a typical callback does.
_SPIN_SECONDS = 20e-6

# One for all engines, since claims on host arrays and scopes span them. Little is lost: what it
# guards is Python, which the GIL serializes anyway.
LOCK = threading.RLock()
_acquire = LOCK.acquire
_release = LOCK.release


class Freeable(Protocol):
    def free(self) -> None: ...


class Engine:
    def __init__(self, options: Options, journal: Journal | None) -> None:
        self.options = options
        self.migrate = options.migrate
        self.most_jobs = options.max_batch_jobs
        self.most_pending = options.max_pending_jobs
        self.most_staged = options.max_staged_bytes

        self.lock = LOCK
        self.inside = False  # with the RLock, turns re-entry from a finalizer into an error
        self.refusal: GpuqError | None = None  # why no call is taken any more
        self.last_id = 0
        self.live = 0
        self.fresh = 0  # jobs enqueued since the last advance
        self.attended = False  # a caller has advanced since the pacer's last step
        self.warned_of_bound = False
        self.host = Rota(False)
        self.batchers: list[Batcher] = []
        self.ports: list[Port] = []
        # Finalizers append to these two, and take no lock.
        self.dropped: deque[Freeable] = deque()
        self.garbage: deque[Callable[[], None]] = deque()

        self.streams = Streams(itertools.count(1))
        self.waits = Waits(self)
        self.failures = Failures(self.waits.warn)
        self.chores = Chores(self)
        self.fleet = Fleet(self)
        self.devices = self.fleet.devices
        self.journal = journal
        self.tracer = Tracer(journal) if options.timing or journal is not None else None
        self.pacer = poller.pacer(self.fleet.pace)
        self.pacing = False  # the pacer's `awake`, where the hot path can read it cheaply
        self.pacer.thread.start()

    # Enqueueing

    def enqueue(self, job: Work, scope: ScopeState | None) -> None:
        """Give `job` its place in the order. If this raises, nothing was queued."""
        loop = running_loop()
        stream = self.streams.current(loop, job.state)
        if stream.pending >= self.most_pending or stream.staged >= self.most_staged:
            self._wait_at_bound(stream)
        if self.journal is not None and len(self.journal.records) >= BACKLOG:
            self.journal.give_way()
        if scope is not None:
            scope = scope.active()
        try:
            _acquire()  # `with` would add a tenth to the call
            self._enqueue(job, stream, scope, loop is not None)
        finally:
            try:  # noqa: SIM105
                _release()
            except RuntimeError:
                pass  # Ctrl-C came while waiting for it
        self.waits.notify()
        if loop is not None:
            self.waits.watch(loop)

    def _enqueue(
        self, job: Work, stream: StreamState, scope: ScopeState | None, in_loop: bool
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
                    self._attend()
                elif not self.pacing:
                    self._attend()
                    self.attended = in_loop  # a loop sends at the end of its turn
            except BaseException as error:
                self.break_down(error)
                raise
        finally:
            self.inside = False

    def enter(self, job: Work, stream: StreamState, scope: ScopeState | None) -> None:
        self.register(job)
        job.stream, job.scope = stream, scope
        if self.tracer is not None:
            self.tracer.begin(job, None)
        priority = _NORMAL if job.counted else LOW
        if scope is not None:
            priority = scope.priority
            if job.group is None:
                scope.add(job)
        rota = job.rota(priority)
        if job.port is not None and job.port.place.lost is not None:
            rota = None  # lost since the call began, and nobody may be left to serve its queues
        job.lane = stream.lane(self.host if rota is None else rota, priority)
        if job.counted:
            device = job.state
            if job.group is None:
                device.jobs += 1
                device.pending += 1
            job.device_epoch, job.stream_epoch = device.epoch, stream.epoch
            device.epoch.pending += 1
            stream.epoch.pending += 1
            stream.pending += 1
            stream.staged += job.staged
        job.waiting += 1
        if job.after is not None:
            for producer in job.after:
                job.follow(producer)
        job.enter()
        if job.record is not None:
            job.record.turn += job.record.lapse(monotonic())  # the call's own time
        job.unblock()

    def register(self, job: Work) -> None:
        if not job.id:
            self.last_id += 1
            job.id = self.last_id
        self.live += 1
        if job.port is not None:
            job.port.live += 1

    def mark(self, marker: Marker) -> Marker:
        """Enqueue a marker. It is exempt from the stream's bound, and works while closing."""
        stream = self.streams.current(running_loop(), marker.state)
        self.locked(lambda: self.enter(marker, stream, None))
        return marker

    def room(self, stream: StreamState) -> Marker:
        """A marker for when `stream` is under its bound."""

        def hold(marker: Marker) -> None:
            if stream.pending >= self.most_pending or stream.staged >= self.most_staged:
                marker.waiting += 1
                stream.blocked = stream.blocked or []
                stream.blocked.append(marker)

        return self.mark(Marker(stream.device, "ready", hold))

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

    def _reserve(self, job: Work) -> None:
        try:
            job.reserve()
        except BaseException:
            for part in job.parts():
                part.release()
            raise

    def _wait_at_bound(self, stream: StreamState) -> None:
        self.check_open()
        if not self.warned_of_bound:
            self.warned_of_bound = True
            warn(
                f"A stream has {stream.pending} jobs and {stream.staged} staged bytes pending, "
                "which is its bound, so calls now block their thread until the GPU catches up. To "
                "wait without blocking, `await gpuq.current_stream().ready()` before each call."
            )
        self.room(stream).result()

    # Advancing

    def look(self, until: float) -> bool:
        """Retire what has run, send what can go, and spin briefly for what is about to finish.

        Returns True if the caller should look again. Once `until` has passed, or with nothing short
        in flight, the pollers take over. A negative `until` comes from a caller who will be back.
        """
        with self.lock:
            if self.inside:
                self.refuse()
            if self.waits.broken is not None:
                return False
            self.inside = True
            try:
                live = self.live
                self._advance()
                again = until < 0
                if not again and self._expects_soon():
                    now = monotonic()
                    again = now < until
                    if again and self.live == live and self._spin(now + _SPIN_SECONDS):
                        self._advance()
                        again = self._expects_soon()
                if again:
                    self._attend()
                elif self.live:
                    self.attended = False
                    self.fleet.wake_pollers()
            except BaseException as error:
                self.break_down(error)
                raise
            finally:
                self.inside = False
        self.waits.notify()
        return again

    def locked(self, action: Callable[[], T]) -> T | None:
        """Run `action` under the lock, then advance, and leave the rest to the pollers.

        `action` may raise only where the engine's state is beyond repair.
        """
        with self.lock:
            if self.inside:
                self.refuse()
            if self.waits.broken is not None:
                return None
            self.inside = True
            try:
                result = action()
                self._advance()
                self.fleet.wake_pollers()
            except BaseException as error:
                self.break_down(error)
                raise
            finally:
                self.inside = False
        self.waits.notify()
        return result

    def catch_up(self) -> None:
        """Only advance, and leave the rest to the pollers."""
        self.locked(lambda: None)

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
                for port in self.ports:
                    if port.starved and port.placer.relieve():
                        progress = True
        if self.garbage or self.fleet.wrecks:
            self.fleet.clear_away()

    def _run_host_jobs(self) -> None:
        while (lane := self.host.turn()) is not None:
            job = lane.first()
            lane.pop()
            if job.lane is lane and job.take_turn() and job.start():
                self.retire(job)

    def _expects_soon(self) -> bool:
        for batcher in self.batchers:  # noqa: SIM110
            if batcher.flight and batcher.budget < _SHORT_SECONDS:
                return True
        return False

    def _spin(self, until: float) -> bool:
        while monotonic() < until:
            for batcher in self.batchers:
                if batcher.finished():
                    return True
        return False

    def _attend(self) -> None:
        """Note that a caller is keeping work moving. The pacer checks that it goes on doing so."""
        self.attended = True
        if not self.pacing:
            self.pacing = True
            self.pacer.wake()

    # Retiring

    def retire(self, job: Work) -> None:
        job.release()
        job.retired = True
        job.leave()
        self.live -= 1
        if job.port is not None:
            job.port.live -= 1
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
        job.port = job.lane = job.device_epoch = job.stream_epoch = None

    def _uncount(self, job: Work) -> None:
        stream = job.stream
        assert stream is not None
        assert job.device_epoch is not None
        assert job.stream_epoch is not None
        if job.group is None:
            job.state.pending -= 1
        job.device_epoch.leave()
        job.stream_epoch.leave()
        stream.pending -= 1
        stream.staged -= job.staged
        # Waiting for a quarter of the bound spares the producer a wake-up for each batch.
        if (
            stream.blocked is not None
            and 4 * stream.pending <= 3 * self.most_pending
            and 4 * stream.staged <= 3 * self.most_staged
        ):
            for marker in stream.blocked:
                marker.unblock()
            stream.blocked = None

    # Finalizers

    def drop(self, thing: Freeable) -> None:
        if self.ports:  # once closed, nobody would empty the queue
            self.dropped.append(thing)
            if not self.pacing:
                self.pacer.ring()

    def defer(self, release: Callable[[], Any]) -> None:
        if self.refusal is None:
            self.garbage.append(release)
            self.pacer.ring()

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

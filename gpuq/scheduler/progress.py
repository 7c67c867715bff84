"""Who keeps work moving: a caller while one is at hand, and else the flusher and the pollers."""

from __future__ import annotations

from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from gpuq._errors import GpuqError
from gpuq._warn import warn
from gpuq.scheduler.batch import Batch, names
from gpuq.scheduler.batcher import Batcher
from gpuq.scheduler.runner import ServiceThread

if TYPE_CHECKING:
    from gpuq.scheduler.engine import Engine

# How long the flusher trusts callers to send their own jobs. A shorter period takes the GIL from a
# busy loop more often. A longer one delays a job whose caller blocks right after the call.
_FLUSH_SECONDS = 0.002
# Work in flight that is expected to take less than this is worth a caller's look.
_SHORT_SECONDS = 500e-6
# One look holds its thread for no longer than a typical callback does.
_SPIN_SECONDS = 20e-6
_WAIT_SECONDS = 0.25


class Progress:
    """The flusher sends the jobs of callers that have no loop, or whose loop is blocked.

    A poller blocks on one queue's timeline, without the GIL, and feeds the queue its next batch.
    Call the public methods under the engine's lock.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.attended = False  # a caller has advanced since the flusher's last step
        self.batchers: list[Batcher] = engine.batchers
        self.pollers: dict[Batcher, ServiceThread] = {}
        self.flusher = ServiceThread("pacer", self._flush, _FLUSH_SECONDS)
        self._flushed_id = 0

    def add(self, batcher: Batcher) -> None:
        self.pollers[batcher] = poller = ServiceThread("poller", partial(self._poll, batcher), 0.0)
        poller.thread.start()

    def remove(self, batcher: Batcher) -> None:
        self.pollers.pop(batcher).stop()

    def attend(self) -> None:
        """Note that a caller is keeping work moving. The flusher checks that it goes on."""
        self.attended = True
        if not self.flusher.awake:
            self.flusher.wake()

    def hand_over(self) -> None:
        """See that every queue with work in flight is watched.

        A caller that is looking for itself keeps its short work, which is quicker for it.
        """
        polling = self.attended and self.flusher.awake
        for batcher, poller in self.pollers.items():
            looked_after = polling and batcher.budget < _SHORT_SECONDS and not batcher.backlog()
            if not batcher.flight or looked_after:
                poller.awake = False
            elif not poller.awake:
                poller.wake()

    def expects_soon(self) -> bool:
        for batcher in self.batchers:  # noqa: SIM110
            if batcher.flight and batcher.budget < _SHORT_SECONDS:
                return True
        return False

    def spin(self, now: float) -> bool:
        """Watch the timelines for a moment. Returns whether a batch has finished."""
        while perf_counter() < now + _SPIN_SECONDS:
            for batcher in self.batchers:
                if batcher.finished():
                    return True
        return False

    def _poll(self, batcher: Batcher) -> None:
        """A poller's step. Each time that it needs the GIL can cost 5 ms, so it does little."""
        engine = self.engine
        if engine.waits.broken is not None:
            self.pollers[batcher].awake = False
            return
        for batch in batcher.flight[:1]:
            try:
                if not batcher.queue.wait(batch.tick, _WAIT_SECONDS):
                    self._report_if_slow(batcher, batch)
            except GpuqError as error:
                engine.locked(partial(batcher.opened.lose, error))
        engine.catch_up()

    def _report_if_slow(self, batcher: Batcher, batch: Batch) -> None:
        seconds = perf_counter() - max(batch.sent_at, batcher.timer.freed_at)
        if seconds > self.engine.options.slow_job_seconds and not batch.reported:
            batch.reported = True
            warn(
                f"{names([batch])} has been running on {batcher.opened.device} for "
                f"{seconds:.1f} s. Drivers may reset a GPU after about 2 s: split the work into "
                "shorter dispatches."
            )

    def _flush(self) -> None:
        """The flusher's step."""
        if self.engine.waits.broken is not None:
            self.flusher.awake = False
        elif self.attended:
            self.attended = False
        else:
            self.engine.locked(self._rest_if_idle)

    def _rest_if_idle(self) -> None:
        if self.engine.last_id == self._flushed_id and not self.attended:
            self.flusher.awake = False
            self.engine.manager.trim_staging()
        self._flushed_id = self.engine.last_id

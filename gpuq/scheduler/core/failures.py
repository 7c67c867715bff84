"""Errors that nobody has seen yet."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from gpuq._errors import DependencyError, GpuqError, JobCancelledError
from gpuq._warn import validation_message
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.errors import first_cause
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.lock import lock
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.core.streams import StreamState

_FEW_UNSEEN = 1024
_MOST_FAULTS = 20


class Failure(NamedTuple):
    """An unseen error, and all that decides who is told of it."""

    id: int
    error: BaseException
    device: DeviceState
    stream: weakref.ref[StreamState]
    scope: ScopeState | None
    job: weakref.ref[BaseJob]

    def told_by_scope(self) -> bool:
        return self.scope is not None and self.scope.has_raised(first_cause(self.error))


class Failures:
    def __init__(self) -> None:
        self._unseen: dict[int, Failure] = {}
        self._thin_out_at = _FEW_UNSEEN
        self._logged: weakref.WeakSet[BaseException] = weakref.WeakSet()
        self._blamed: weakref.WeakSet[BaseException] = weakref.WeakSet()
        self._faults: deque[str] = deque(maxlen=_MOST_FAULTS)

    def record(self, job: BaseJob, error: BaseException) -> None:
        """Note that `job` failed with nobody waiting. A cause that spreads is logged once."""
        if isinstance(error, JobCancelledError) or job.stream is None:
            return
        stream = weakref.ref(job.stream)
        failure = Failure(job.id, error, job.device, stream, job.scope, weakref.ref(job))
        if failure.told_by_scope():
            return
        if len(self._unseen) >= self._thin_out_at:
            self._thin_out()
        self._unseen[job.id] = failure
        told = self._blamed if isinstance(error, DependencyError) else self._logged
        if job.counted and first_cause(error) not in told:
            told.add(first_cause(error))
            lock.warn(
                f"Job {job.id} ({job.name}) failed while nobody awaited it: "
                f"{type(error).__name__}: {error}"
            )

    def seen(self, job: BaseJob) -> None:
        """Needs no lock."""
        self._unseen.pop(job.id, None)

    def take(self, covers: Callable[[Failure], bool]) -> BaseException | None:
        """The first unseen error of those that `covers` picks. All then count as seen."""
        failures = self.forget(covers)
        return failures[0].error if failures else self.take_faults()

    def forget(self, covers: Callable[[Failure], bool]) -> list[Failure]:
        covered = sorted(id for id, each in self._unseen.copy().items() if covers(each))
        return [each for id in covered if (each := self._unseen.pop(id, None)) is not None]

    def _thin_out(self) -> None:
        """A program that never synchronizes must not grow, yet no wait may lose its error.

        Once nobody holds a job, its error can only be raised by a wait for its device, its stream
        or a scope around it. Of the errors that the same waits cover, the first is the one to
        raise. The last is kept too, for the wait after one that is queued already.
        """
        alike: dict[object, list[int]] = {}
        for id, each in sorted(self._unseen.copy().items()):
            if each.job() is None:
                scope = each.scope and each.scope.unfinished()
                alike.setdefault((each.device, each.stream(), scope), []).append(id)
        for ids in alike.values():
            for id in ids[1:-1]:
                self._unseen.pop(id, None)
        self._thin_out_at = max(_FEW_UNSEEN, 2 * len(self._unseen))

    def on_validation(self, severity: str, message_id: str, text: str) -> None:
        """Called by the validation layer, on any thread."""
        if severity == "error":
            self._faults.append(f"{message_id}: {text}")
        validation_message(severity, message_id, text)

    def take_faults(self) -> GpuqError | None:
        faults = [self._faults.popleft() for _ in range(len(self._faults))]
        if not faults:
            return None
        return GpuqError("The Vulkan validation layer reported:\n" + "\n".join(faults))

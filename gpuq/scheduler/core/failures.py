"""Errors that nobody has seen yet."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable

from gpuq._errors import DependencyError, GpuqError, JobCancelledError
from gpuq._warn import validation_message
from gpuq.scheduler.core.job import BaseJob

# A program that never synchronizes must not grow. What falls off has been logged.
_MOST_UNSEEN = 1024
_MOST_FAULTS = 20


class Failures:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._unseen: dict[int, BaseJob] = {}
        self._logged: weakref.WeakSet[BaseException] = weakref.WeakSet()
        self._blamed: weakref.WeakSet[BaseException] = weakref.WeakSet()
        self._faults: deque[str] = deque(maxlen=_MOST_FAULTS)

    def record(self, job: BaseJob, error: BaseException) -> None:
        """Note that `job` failed with nobody waiting. A cause that spreads is logged once."""
        if isinstance(error, JobCancelledError) or job.told_by_scope():
            return
        if len(self._unseen) >= _MOST_UNSEEN:
            self._unseen.pop(next(iter(self._unseen.copy())), None)
        self._unseen[job.id] = job
        told = self._blamed if isinstance(error, DependencyError) else self._logged
        if job.counted and job.first_cause(error) not in told:
            told.add(job.first_cause(error))
            self._warn(
                f"Job {job.id} ({job.name}) failed while nobody awaited it: "
                f"{type(error).__name__}: {error}"
            )

    def seen(self, job: BaseJob) -> None:
        """Needs no lock."""
        self._unseen.pop(job.id, None)

    def take(self, covers: Callable[[BaseJob], bool]) -> BaseException | None:
        """The first unseen error of the jobs that `covers` picks. All then count as seen."""
        jobs = self.forget(covers)
        return jobs[0].error if jobs else self.take_faults()

    def forget(self, covers: Callable[[BaseJob], bool]) -> list[BaseJob]:
        covered = sorted(id for id, job in self._unseen.copy().items() if covers(job))
        return [job for id in covered if (job := self._unseen.pop(id, None)) is not None]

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

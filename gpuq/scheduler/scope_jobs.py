"""Which unfinished jobs each scope has, and which of them it may drop."""

from __future__ import annotations

from gpuq._errors import JobCancelledError
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.core.waits import Waits


class ScopeJobs:
    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._jobs: dict[ScopeState, dict[BaseJob, None]] = {}  # in call order, inner scopes' too

    def add(self, job: BaseJob) -> None:
        scope = job.scope
        while scope is not None:
            self._jobs.setdefault(scope, {})[job] = None
            scope.monitors[job.device.monitor] = None
            scope = scope.parent

    def remove(self, job: BaseJob) -> None:
        scope = job.scope
        while scope is not None:
            jobs = self._jobs[scope]
            del jobs[job]
            if not jobs:
                del self._jobs[scope]
            scope = scope.parent

    def of(self, scope: ScopeState) -> list[BaseJob]:
        return list(self._jobs.get(scope, ()))

    def shed(self, scope: ScopeState) -> None:
        """Drop the jobs whose loss nobody outside could notice.

        The latest go first, so that a job is needed exactly when a follower of it has been kept.
        """
        self._waits.failures.forget(BaseJob.told_by_scope)
        if scope.shields:
            return
        name = f"the scope {scope.prefix[:-1]!r}" if scope.prefix else "its scope"
        error = JobCancelledError(f"The job was dropped before it ran, when {name} ended early.")
        for job in reversed(self.of(scope)):
            private = all(each.private or scope.contains(each.scope) for each in job.written())
            if private and not _needed(job):
                self._waits.drop(job, error)


def _needed(job: BaseJob) -> bool:
    for part in {job, *job.parts()}:
        for follower in [part.follower, *(part.followers or ())] if part.follower else ():
            whole = follower.group or follower
            if whole is not job and whole.counted and whole.error is None:
                return True
    return False

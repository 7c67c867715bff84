"""Which unfinished jobs each scope has, and which of them it may drop."""

from __future__ import annotations

from gpuq._errors import JobCancelledError
from gpuq.scheduler.core.failures import Failure
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.core.waits import Waits


class ScopeJobs:
    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        # In call order, inner scopes' too. Each job has the scopes that it is listed under.
        self._jobs: dict[ScopeState, dict[BaseJob, tuple[ScopeState, ...]]] = {}

    def add(self, job: BaseJob, scope: ScopeState) -> None:
        scopes = (scope, *scope.outer)
        for each in scopes:
            self._jobs.setdefault(each, {})[job] = scopes
            each.monitors[job.device.monitor] = None

    def remove(self, job: BaseJob, scope: ScopeState) -> None:
        for each in self._jobs[scope][job]:
            jobs = self._jobs[each]
            del jobs[job]
            if not jobs:
                del self._jobs[each]

    def of(self, scope: ScopeState) -> list[BaseJob]:
        return list(self._jobs.get(scope, ()))

    def shed(self, scope: ScopeState) -> None:
        """Drop the jobs whose loss nobody outside could notice.

        The latest go first, so that a job is needed exactly when a follower of it has been kept.
        """
        self._waits.failures.forget(Failure.told_by_scope)
        if scope.shields:
            return
        name = f"the scope {scope.prefix[:-1]!r}" if scope.prefix else "its scope"
        error = JobCancelledError(f"The job was dropped before it ran, when {name} ended early.")
        idle: set[BaseJob] = set()
        for job in reversed(self.of(scope)):
            private = all(each.private or scope.contains(each.scope) for each in job.written())
            if private and not _needed(job, idle) and not self._waits.drop(job, error):
                idle.discard(job)  # too late to drop, so it will run


def _needed(job: BaseJob, idle: set[BaseJob]) -> bool:
    """Whether a job that will run waits for it. `idle` collects those that none waits for.

    A job that has failed keeps its place, and its followers may wait for `job` only through it.
    """
    stack, seen = [job], {job}
    while stack:
        earlier = stack.pop()
        for part in {earlier, *earlier.parts()}:
            for follower in [part.follower, *(part.followers or ())] if part.follower else ():
                whole = follower.group or follower
                if whole.counted and whole not in seen and whole not in idle:
                    if whole.error is None:
                        return True
                    seen.add(whole)
                    stack.append(whole)
    idle |= seen
    return False

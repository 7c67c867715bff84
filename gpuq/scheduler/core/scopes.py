"""What a scope knows of its jobs, and which of them it may drop."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from gpuq._errors import JobCancelledError

if TYPE_CHECKING:
    from gpuq.scheduler.core.job import BaseJob
    from gpuq.scheduler.engine import Engine


class ScopeState:
    """Its jobs may be on several engines."""

    def __init__(self, name: str | None, priority: int, parent: ScopeState | None) -> None:
        self.prefix: str = (parent.prefix if parent else "") + ("" if name is None else f"{name}/")
        self.priority = priority
        self.parent = parent
        self.jobs: dict[BaseJob, None] = {}  # unfinished, in call order, inner scopes' included
        self.engines: dict[Engine, None] = {}
        self.ended = False
        self.lent = 0  # batches under way that may yet use its buffers for other callers too
        # The first cause of the error that ended it. Its owner has seen that, so no job of the
        # scope reports it again. Weak: the error's traceback holds the scope's buffers.
        self.raised: weakref.ref[BaseException] | None = None

    def active(self) -> ScopeState | None:
        """The scope that takes new jobs: a child task can outlive the one that it started in."""
        scope: ScopeState | None = self
        while scope is not None and scope.ended:
            scope = scope.parent
        return scope

    def add(self, job: BaseJob) -> None:
        scope: ScopeState | None = self
        while scope is not None:
            scope.jobs[job] = None
            scope.engines[job.engine] = None
            scope = scope.parent

    def remove(self, job: BaseJob) -> None:
        scope: ScopeState | None = self
        while scope is not None:
            scope.jobs.pop(job, None)
            scope = scope.parent

    def lend(self, change: int) -> None:
        scope: ScopeState | None = self
        while scope is not None:
            scope.lent += change
            scope = scope.parent

    def contains(self, inner: ScopeState | None) -> bool:
        while inner is not None and inner is not self:
            inner = inner.parent
        return inner is self

    def has_raised(self, cause: BaseException) -> bool:
        scope: ScopeState | None = self
        while scope is not None and (scope.raised is None or scope.raised() is not cause):
            scope = scope.parent
        return scope is not None

    def jobs_on(self, engine: Engine) -> list[BaseJob]:
        return [job for job in self.jobs if job.engine is engine]

    def shed(self, engine: Engine) -> None:
        """Drop the jobs whose loss nobody outside could notice. Call under the engine's lock.

        The latest go first, so that a job is needed exactly when a follower of it has been kept.
        """
        engine.failures.forget(lambda job: job.told_by_scope())
        if self.lent:
            return
        name = f"the scope {self.prefix[:-1]!r}" if self.prefix else "its scope"
        error = JobCancelledError(f"The job was dropped before it ran, when {name} ended early.")
        for job in reversed(self.jobs_on(engine)):
            private = all(each.private or self.contains(each.scope) for each in job.written())
            if private and not _needed(job):
                job.drop(error)


def _needed(job: BaseJob) -> bool:
    for part in {job, *job.parts()}:
        for follower in [part.follower, *(part.followers or ())] if part.follower else ():
            whole = follower.group or follower
            if whole is not job and whole.counted and whole.error is None:
                return True
    return False

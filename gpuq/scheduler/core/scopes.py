"""A scope's name, priority and place among the others."""

from __future__ import annotations

import weakref

from gpuq.scheduler.core.monitor import Monitor


class ScopeState:
    """Its jobs may be on several schedulers."""

    def __init__(self, name: str | None, priority: int, parent: ScopeState | None) -> None:
        self.prefix: str = (parent.prefix if parent else "") + ("" if name is None else f"{name}/")
        self.priority = priority
        self.parent = parent
        self.monitors: dict[Monitor, None] = {}  # of those that it has had jobs on
        self.ended = False
        self.shields = 0  # batches under way that may yet use its buffers for other callers too
        # The first cause of the error that ended it. Its owner has seen that, so no job of the
        # scope reports it again. Weak: the error's traceback holds the scope's buffers.
        self.raised: weakref.ref[BaseException] | None = None

    def active(self) -> ScopeState | None:
        """The scope that takes new jobs: a child task can outlive the one that it started in."""
        scope: ScopeState | None = self
        while scope is not None and scope.ended:
            scope = scope.parent
        return scope

    def shield(self, change: int) -> None:
        scope: ScopeState | None = self
        while scope is not None:
            scope.shields += change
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

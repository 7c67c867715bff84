"""A scope's name, priority and policy, and its place among the others."""

from __future__ import annotations

from collections.abc import Callable

from gpuq.scheduler.core.meter import draw
from gpuq.scheduler.core.monitor import Monitor
from gpuq.scheduler.core.policy import Policy

_NO_LOTS: frozenset[float] = frozenset()


class ScopeState:
    """Its jobs may be on several schedulers.

    It is `ended` once its block is left, and `finished` once it has stopped waiting for its jobs.
    A task may outlive the scope that it started in, and start another so, without end. Hence a
    scope knows only the `outer` ones that are open at its start, and forgets those that finish.
    """

    def __init__(self, name: str | None, priority: int, parent: ScopeState | None) -> None:
        self.name = "" if name is None else f"{name}/"
        self.priority = priority
        self.ended: bool = False
        self.finished: bool = False
        around = () if parent is None else (parent, *parent.outer)
        self.outer: tuple[ScopeState, ...] = tuple([each for each in around if not each.ended])
        self.prefix: str = "".join([each.name for each in reversed(self.outer)]) + self.name
        self.policy: Policy | None = None  # with a tenant or a deadline, its own or inherited
        self.monitors: dict[Monitor, None] = {}  # of those that it has had jobs on
        self.shields = 0  # batches under way that may yet use its buffers for other callers too
        # The first cause of the error that ended it. Its owner has seen that, so no job of the
        # scope reports it again.
        self.raised: BaseException | None = None
        # For sampling. It is kept with any of the scopes that it `serves`, as a batch does.
        self.serves: list[ScopeState] | None = None
        self.lots: frozenset[float] = _NO_LOTS
        self.drawn = -1.0  # the least of those

    def finish(self) -> None:
        self.finished, self.serves = True, None
        self.outer = tuple([each for each in self.outer if not each.finished])

    def active(self) -> ScopeState | None:
        """The scope that takes new jobs: a child task can outlive the one that it started in."""
        if not self.ended:
            return self
        for each in self.outer:
            if not each.ended:
                return each
        return None

    def lot(self) -> float:
        """The least of its `lots`: random numbers below 1, one for each request that it is for.

        A request is an outermost scope, and all within that share its lot.
        """
        if self.drawn < 0.0:
            lots: set[float] = set()
            for source in self.serves or self.outer[len(self.outer) - 1 :]:
                source.lot()
                lots.update(source.lots)
            own = frozenset(lots or [draw()])
            least = min(own)
            if self.drawn < 0.0:  # unless another thread has been quicker
                self.lots, self.drawn = own, least
        return self.drawn

    def unfinished(self) -> ScopeState | None:
        return next((each for each in (self, *self.outer) if not each.finished), None)

    def contains(self, inner: ScopeState | None) -> bool:
        return inner is not None and (inner is self or self in inner.outer)

    def has_raised(self, cause: BaseException) -> bool:
        return any(each.raised is cause for each in (self, *self.outer))


def tenant_of(scope: ScopeState | None) -> str | None:
    return None if scope is None or scope.policy is None else scope.policy.named


class Deadlines:
    """Tells a wait its deadline. The layer that knows the caller's context sets `current_scope`."""

    def __init__(self) -> None:
        self.scopes = 0  # the timed ones that are open anywhere. With none, a wait looks no further
        self.current_scope: Callable[[], ScopeState | None] = lambda: None

    def current(self) -> Policy | None:
        scope = self.current_scope() if self.scopes else None
        scope = None if scope is None else scope.active()
        if scope is None or scope.policy is None or not scope.policy.timed:
            return None
        return scope.policy


deadlines = Deadlines()

"""`scope`: a name, a priority and an end for a group of jobs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import Token
from functools import partial
from typing import Literal, cast

from gpuq._errors import ArgumentError
from gpuq._signals import entering, uninterrupted
from gpuq._warn import warn
from gpuq.runtime.context import Context, current, restore
from gpuq.runtime.handles import Job
from gpuq.scheduler.core.errors import first_cause, kept_of
from gpuq.scheduler.core.fairness import NORMAL, PRIORITIES
from gpuq.scheduler.core.lock import interrupting
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.engine import Engine
from gpuq.scheduler.jobs.sync import Marker

Priority = Literal["low", "normal", "high"]


class scope:
    """Names and ranks the jobs made in a `with` or `async with` block, child tasks' too.

        async with gpuq.scope("request", priority="high"):
            gpuq.fill(buffer, 0)

    On a normal exit it waits for them, and raises an error of theirs that nobody has seen. On an
    error or a cancellation it drops those that are unsent, write only host arrays or buffers made
    in the scope, and have no follower outside it. So a queued update of shared state still runs.

    Args:
        name: Put in front of its jobs' names, as "name/kernel".
        priority: Busy streams share the GPU's time as 1 (low) to 8 (normal) to 64 (high). What an
            urgent job waits for becomes as urgent.
    """

    __module__ = "gpuq"

    def __init__(self, name: str | None = None, *, priority: Priority = "normal") -> None:
        if not isinstance(name, str | None):
            raise ArgumentError(f"A scope's name must be a str, not {name!r}.")
        if not isinstance(priority, str) or priority not in PRIORITIES:
            raise ArgumentError(f'priority must be "low", "normal" or "high", not {priority!r}.')
        if name in PRIORITIES and priority == "normal" != name:
            warn(f'scope("{name}") only names the scope. To rank it, use scope(priority="{name}").')
        self._name = name
        self._priority = PRIORITIES.index(priority)
        self._open: tuple[ScopeState, Token[Context]] | None = None

    @entering
    def __enter__(self) -> None:
        if self._open is not None:
            raise ArgumentError("This scope is already open. Call gpuq.scope() for each block.")
        context = current()
        state = ScopeState(self._name, self._priority, context.scope)
        inner = Context(context.entered, context.active, state, context.capture)
        self._open = state, inner.install()

    @uninterrupted
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._ending(error) as ends:
            for end in ends:
                if not interrupting():  # else its errors are left to the next `synchronize`
                    end.result()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._ending(error) as ends:
            for end in ends:
                await end

    @uninterrupted
    def _leave(self) -> ScopeState:
        assert self._open is not None
        (state, token), self._open = self._open, None
        state.ended = True
        restore(token)
        return state

    @contextlib.contextmanager
    def _ending(self, error: BaseException | None) -> Iterator[Iterable[Job[None]]]:
        """End the scope, and give what to wait for. An error during that wait sheds jobs too."""
        state = self._leave()
        try:
            yield () if error is not None else (_join(state, engine) for engine in _engines(state))
        except BaseException as late:
            _shed(state, late)
            raise
        else:
            if error is not None:
                _shed(state, error)
        finally:
            state.finish()


def current_priority() -> Priority:
    state = current().scope
    state = state and state.active()
    return PRIORITIES[NORMAL if state is None else state.priority]


def _engines(state: ScopeState) -> list[Engine]:
    return cast("list[Engine]", list(state.monitors))


def _join(state: ScopeState, engine: Engine) -> Job[None]:
    def hold(marker: Marker) -> None:
        for job in engine.scope_jobs.of(state):
            marker.follow(job)

    job = engine.mark(engine.devices[0], "scope", hold, lambda each: state.contains(each.scope))
    return cast("Job[None]", job)


def _shed(state: ScopeState, error: BaseException) -> None:
    if (kept := kept_of(error)) is not None:
        state.raised = first_cause(kept)
    for engine in _engines(state):
        engine.request(partial(engine.scope_jobs.shed, state))

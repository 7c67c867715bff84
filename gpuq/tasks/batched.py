"""`batched`: concurrent calls become one call on a list."""

from __future__ import annotations

import contextlib
import functools
import inspect
import numbers
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any, Protocol, TypeVar, cast, overload

from gpuq._errors import ArgumentError, JobCancelledError
from gpuq._wording import shown
from gpuq.runtime.context import Context, current
from gpuq.runtime.scope import Priority, current_priority, scope
from gpuq.scheduler.core.fairness import PRIORITIES
from gpuq.scheduler.core.lock import lock
from gpuq.scheduler.core.loops import running_loop
from gpuq.scheduler.core.options import count
from gpuq.scheduler.engine import Engine

Item = TypeVar("Item")
Result = TypeVar("Result")
Owner = TypeVar("Owner")


class _Decorator(Protocol):
    @overload
    def __call__(
        self, fn: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]], /
    ) -> Callable[[Item], Coroutine[Any, Any, Result]]: ...

    @overload
    def __call__(
        self, fn: Callable[[Owner, list[Item]], Awaitable[Sequence[Result | Exception]]], /
    ) -> Callable[[Owner, Item], Coroutine[Any, Any, Result]]: ...


def batched(max_size: int = 64, max_wait: float = 0.002) -> _Decorator:
    """Turn an async function or method from a list to a list into one that takes a single item.

        @gpuq.batched(max_size=64)
        async def halve(rows):
            batch = np.stack(rows)
            await gpuq.dispatch(scale, batch, 0.5, batch.size, threads=batch.size)
            return list(batch)

        row = await halve(np.ones(8, "float32"))

    Calls are gathered until there are `max_size`, or the first has waited `max_wait` seconds. The
    function then runs in a task of its own, at its callers' highest priority, and with none of
    their context but their scheduler. An exception in its list is raised to that caller alone; a
    raise, or a list of the wrong length, fails them all. A cancelled caller harms no other.
    """
    if callable(max_size):  # written without parentheses
        return cast("_Decorator", batched()(max_size))
    size = count("max_size", max_size)
    if not isinstance(max_wait, numbers.Real) or not max_wait >= 0:
        raise ArgumentError(f"max_wait must be 0 or more seconds, not {max_wait!r}.")

    def decorate(fn: Any, /) -> Any:
        if not inspect.iscoroutinefunction(fn):
            raise ArgumentError(f"batched needs an `async def` function, not {shown(fn)}.")
        gathering: dict[object, _Batch] = {}

        @functools.wraps(fn)
        async def call(*args: Any) -> Any:
            if not 1 <= len(args) <= 2:
                raise ArgumentError(
                    f"{fn.__name__} is batched, so it takes one item, by position, not "
                    f"{len(args)}. Put several values in a tuple."
                )
            loop, engine, owner = running_loop(), current().entered, args[:-1]
            assert loop is not None
            key = (loop, engine, *map(id, owner))
            batch = gathering.get(key)
            if batch is None:
                batch = gathering[key] = _Batch(functools.partial(gathering.pop, key))
                loop.spawn(functools.partial(batch.run, fn, owner, engine, max_wait))
            return await batch.join(args[-1], size)

        return call

    return decorate


class _Caller:
    def __init__(self, item: object, priority: Priority) -> None:
        self.item = item
        self.priority = priority
        self.scope = current().scope
        self.outcome: object = None


class _Batch:
    def __init__(self, unlist: Callable[[], object]) -> None:
        import anyio

        self._unlist = unlist
        self._callers: list[_Caller] = []
        self._closed = anyio.Event()
        self._done = anyio.Event()

    async def join(self, item: object, max_size: int) -> object:
        caller = _Caller(item, current_priority())
        self._callers.append(caller)
        if len(self._callers) >= max_size:
            self._close()
        try:
            await self._done.wait()
        except BaseException:
            self._callers.remove(caller)
            if not self._callers:
                self._close()
            raise
        if isinstance(caller.outcome, BaseException):
            raise caller.outcome
        return caller.outcome

    async def run(
        self, fn: Any, owner: tuple[object, ...], engine: Engine | None, max_wait: float
    ) -> None:
        import anyio

        outcomes: Sequence[object] | None = None
        callers = self._callers
        try:
            with anyio.move_on_after(max_wait):
                await self._closed.wait()
            self._close()
            callers = self._callers.copy()
            if callers:
                Context(engine, None, None).install()
                with _shielding(callers):
                    outcomes = await _call(fn, owner, callers)
        finally:
            self._close()
            if outcomes is None:
                outcomes = [JobCancelledError(f"{fn.__name__} was cancelled.")] * len(callers)
            for caller, outcome in zip(callers, outcomes, strict=True):
                caller.outcome = outcome
            self._done.set()

    def _close(self) -> None:
        if not self._closed.is_set():
            self._unlist()
            self._closed.set()


@contextlib.contextmanager
def _shielding(callers: list[_Caller]) -> Iterator[None]:
    """While the batch runs, a cancelled caller's scope must not drop the jobs behind its item."""
    scopes = [each for c in callers if c.scope is not None for each in (c.scope, *c.scope.outer)]

    def add(change: int) -> None:
        with lock:  # other threads' loops may be in the same scope
            for each in scopes:
                each.shields += change

    add(1)
    try:
        yield
    finally:
        add(-1)


async def _call(fn: Any, owner: tuple[object, ...], callers: list[_Caller]) -> Sequence[object]:
    try:
        async with scope(priority=max((each.priority for each in callers), key=PRIORITIES.index)):
            results = await fn(*owner, [caller.item for caller in callers])
        listed = hasattr(results, "__len__") and not isinstance(results, str | bytes | dict | set)
        listed = listed and getattr(results, "ndim", 1) > 0
        if listed and len(results) == len(callers):
            return list(results)
        got = f"{len(results)} results" if listed else type(results).__name__
        error: Exception = ArgumentError(
            f"{fn.__name__} was given {len(callers)} items, but returned {got}. "
            "It must return a list with one result, or one exception, for each item."
        )
    except Exception as raised:
        error = raised
    return [error] * len(callers)

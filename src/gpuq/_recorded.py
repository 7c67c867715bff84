"""`recorded`: a function that is recorded once for each set of arguments."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import numbers
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, cast

import numpy as np

from gpuq._arrays import misplaced
from gpuq._buffer import Buffer
from gpuq._context import current
from gpuq._errors import ArgumentError
from gpuq._graph.capture import Captured, Keep
from gpuq._graph.replay import Tour
from gpuq._image import Image, SampledImage
from gpuq._record import Graph, record
from gpuq._scheduler.hazards import Resource
from gpuq._warn import warn

if TYPE_CHECKING:
    from gpuq._handles import Job

P = ParamSpec("P")

# Each holds the temporaries of its recording.
_MOST_GRAPHS = 32
# Recordings in a row with no replay between them. More than fit, so a first round is not blamed.
_MOST_MISSES = 2 * _MOST_GRAPHS
_EXACT = frozenset({int, bool, str, bytes, type(None)})
_BY_VALUE = (numbers.Number, str, bytes, range, enum.Enum, np.dtype)


def recorded(function: Callable[P, object]) -> Callable[P, Job[None]]:
    """Make a plain function that queues work on its Buffer arguments cost one job for each call.

        @gpuq.recorded
        def step(a, b, dt):
            gpuq.dispatch(diffuse, a, b, dt, threads=a.size)
            gpuq.copy(b, out=a)

        await step(a, b, 0.1)

    The first call with some buffers and scalars records the function, as `gpuq.record` does. Later
    calls with the same ones replay that, and do not run its Python. So all that may change must be
    among the arguments. Lists, tuples, dicts and dataclasses count by their contents, and other
    objects, such as `self`, by identity alone. The latest 32 recordings are kept, and none of them
    keeps a caller's buffer alive.
    """
    if not callable(function):
        raise misplaced("recorded: the first argument", function, "a function")
    name = getattr(function, "__name__", "recorded")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ArgumentError(
            f"{name} is async, but a recording cannot wait. Make it a plain def with no await: "
            "each call of it gives a job that you can await."
        )
    cache = _Cache(function, name)

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> Job[None]:
        return cache.call(args, keywords)

    return call


class _Key:
    """What a recording depends on. `objects` are those that `value` names only by their id."""

    def __init__(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        context = current()
        self._name = name
        self.objects: list[object] = []
        device = None if context.active is None else id(context.active)
        self.value = device, self._all(tuple, args), self._of(keywords) if keywords else None

    def _all(self, kind: type, values: Iterable[Any]) -> tuple[object, ...]:
        return kind, *[self._of(each) for each in values]

    def _of(self, value: Any) -> object:
        kind = type(value)
        if kind is Buffer:
            buffer = value
            whole = buffer if buffer._base is None else buffer._base
            self.objects.append(whole)
            return id(whole), buffer._span.lo, buffer._shape, buffer._dtype
        if kind in _EXACT:
            return kind, value
        if isinstance(value, (tuple, list)):
            return self._all(kind, value)
        if kind is float or kind is complex:
            return kind, repr(value)  # 0.0 equals -0.0, and NaN nothing
        if isinstance(value, np.generic):
            return value.dtype, value.tobytes()
        if isinstance(value, _BY_VALUE):
            return kind, value
        if isinstance(value, Mapping):
            return self._all(kind, value.items())
        if isinstance(value, slice):
            return self._all(kind, (value.start, value.stop, value.step))
        if isinstance(value, SampledImage):
            return self._all(kind, (value.image, value.filter, value.address))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            return self._all(kind, [getattr(value, name, None) for name in names])
        return self._identity(value)

    def _identity(self, value: object) -> int:
        if not isinstance(value, np.ndarray | set | memoryview):
            try:
                weakref.ref(value)
            except TypeError:
                pass
            else:
                self.objects.append(value._texels if isinstance(value, Image) else value)
                return id(self.objects[-1])
        raise ArgumentError(
            f"{self._name} is recorded, so it must tell whether an argument has changed, and "
            f"cannot for a {type(value).__name__}. Pass Buffers, scalars, or lists, tuples, "
            "dicts and dataclasses of those. Upload an array to a Buffer first."
        )


class _Entry:
    """A graph that holds only the buffers which nobody else has."""

    def __init__(
        self, graph: Graph, objects: list[object], forget: Callable[[Any], object]
    ) -> None:
        self.graph = graph
        everything, own = graph._keep, Keep()
        self.borrowed: list[Resource] = []
        for resource in everything.resources:
            (own.add if resource.orphaned else self.borrowed.append)(resource)
        graph._keep = own
        everything.let_go()
        # Each takes the entry along, before its id can come back as another object's.
        self.watches = [weakref.ref(each, forget) for each in objects]

    def usable(self) -> bool:
        for resource in self.borrowed:
            if resource.orphaned or resource.freed:
                return False
        home = self.graph._home
        return home is None or (home.engine.refusal is None and not self.graph._lost())


class _Cache:
    """Threads and finalizers share it with no lock, so each use of the dict is one step."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        self._function = function
        self._name = name
        self._entries: dict[object, _Entry] = {}  # least recently used first
        self._misses = 0
        self._warned = False

    def call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Job[None]:
        context = current()
        if capture := context.capturing():
            first = len(capture.steps)
            self._run(args, keywords)
            stand_in = Tour(context.place(None, None), self._name, [])
            return cast("Job[None]", capture.since(first, stand_in))
        key = _Key(self._name, args, keywords)
        entry = self._entries.pop(key.value, None)
        if entry is not None and entry.usable():
            self._misses = 0
            self._entries[key.value] = entry
            return entry.graph.replay()
        recording = record()
        recording._name = self._name
        with recording as graph:
            self._run(args, keywords)
        job = graph.replay()  # first, while the graph still holds every buffer
        self._remember(key, graph)
        return job

    def _run(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        result = self._function(*args, **keywords)
        if result is None or isinstance(result, Captured):
            return
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            result.close()
        raise ArgumentError(
            f"{self._name} is recorded, so a call of it gives a job, and its own result would be "
            f"lost: it returned a {type(result).__name__}. Write into a Buffer argument, as with "
            "out=, and return nothing."
        )

    def _remember(self, key: _Key, graph: Graph) -> None:
        entries = self._entries
        # The callback's argument, the dead reference, serves as pop's default.
        entries[key.value] = _Entry(graph, key.objects, functools.partial(entries.pop, key.value))
        for old in list(entries.copy())[:-_MOST_GRAPHS]:
            entries.pop(old, None)
        self._misses += 1
        if self._misses >= _MOST_MISSES and not self._warned:
            self._warned = True
            warn(
                f"{self._name} was recorded {self._misses} times in a row and never replayed, "
                "which is slower than not recording it. Reuse the same buffers from call to call, "
                "and keep a value that changes in a buffer."
            )

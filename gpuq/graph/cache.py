"""The graphs of one recorded function, and the keys that find them."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import numbers
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._signals import uninterrupted
from gpuq._warn import warn
from gpuq.data.buffer import Buffer
from gpuq.data.image import Image, SampledImage
from gpuq.graph.capture import Captured, KeepAlive, capturing
from gpuq.graph.graph import Graph, record
from gpuq.runtime.context import current
from gpuq.runtime.handles import Device, Job
from gpuq.scheduler.core.future import Future
from gpuq.scheduler.core.hazards import Resource

# Each holds the temporaries of its recording.
_MOST_GRAPHS = 32
# Of the recordings since the last hit, those that are gone again. The others may yet be replayed.
_MOST_WASTED = 16
# Compiled code has no recursion limit of its own.
_MOST_DEPTH = 64
_EXACT = frozenset({int, bool, str, bytes, type(None)})
_BY_VALUE = (numbers.Number, str, bytes, range, enum.Enum, np.dtype, PurePath)


class _Key:
    """What a recording depends on. `objects` are those that `value` names only by their id."""

    def __init__(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        context = current()
        self._name = name
        self.objects: list[object] = []
        device = None if context.active is None else id(context.active)
        self._depth = 0
        self.value = device, self._all(tuple, args), self._of(keywords) if keywords else None

    def _all(self, kind: type, values: Iterable[Any]) -> tuple[object, ...]:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            what = f"one that contains itself, or is nested over {_MOST_DEPTH} deep"
            raise self._unfit(what, "Pass its buffers and scalars instead.")
        members = [self._of(each) for each in values]
        self._depth -= 1
        return kind, *members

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
        if isinstance(value, Device):
            return kind, id(value._state)
        if isinstance(value, Set) or _has_memory(value):
            raise self._unfit(
                f"a {kind.__name__}",
                "Upload an array to a Buffer first, and pass a tuple for a few numbers.",
            )
        return self._composite(kind, value)

    def _composite(self, kind: type, value: Any) -> object:
        if isinstance(value, Mapping):
            return self._all(kind, value.items())
        if isinstance(value, Sequence):
            return self._all(kind, value)
        if isinstance(value, SimpleNamespace):
            return self._all(kind, vars(value).items())
        if isinstance(value, slice):
            return self._all(kind, (value.start, value.stop, value.step))
        if isinstance(value, SampledImage):
            return self._all(kind, (value.image, value.filter, value.address))
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return self._identity(value._texels if isinstance(value, Image) else value)
        names = [field.name for field in dataclasses.fields(value)]
        fields = self._all(kind, [getattr(value, name, None) for name in names])
        more = getattr(value, "__dict__", {}).keys() - names
        return (fields, self._identity(value)) if more else fields

    def _identity(self, value: object) -> int:
        try:
            weakref.ref(value)
        except TypeError:
            raise self._unfit(
                f"a {type(value).__name__}, which allows no weak reference",
                "Add '__weakref__' to its __slots__, or pass its buffers and scalars instead.",
            ) from None
        self.objects.append(value)
        return id(value)

    def _unfit(self, what: str, remedy: str) -> ArgumentError:
        return ArgumentError(
            f"{self._name} is recorded, so it must tell whether an argument has changed, and "
            f"cannot for {what}. {remedy}"
        )


def _has_memory(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return isinstance(value, np.ndarray)
    return True


class _Entry:
    """A graph that holds only the buffers which nobody else has."""

    def __init__(
        self, graph: Graph, objects: list[object], forget: Callable[[Any], object]
    ) -> None:
        self.graph = graph
        self.used = 0  # the number of the last call that replayed it
        everything, own = graph._keep, KeepAlive()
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
        return home is None or (home.monitor.refusal is None and not self.graph._lost())


def _last_use(item: tuple[object, _Entry]) -> int:
    return item[1].used


class Recordings:
    """Threads and finalizers share it with no lock, so each use of the dict is one step."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        self._function = function
        self._name = name
        self._entries: dict[object, _Entry] = {}
        self._calls = 0
        self._misses = 0
        self._warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Recordings, (self._function, self._name)  # graphs stay with their devices

    def call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Job[None]:
        context = current()
        if context.capture is not None and (capture := capturing(context)):
            first = len(capture.steps)
            self._run(args, keywords)
            home = context.choose_device(None, None)
            return capture.job_for(home, self._name, first)
        key = _Key(self._name, args, keywords)
        self._calls += 1
        entry = self._entries.get(key.value)
        if entry is not None and entry.usable():
            self._misses, entry.used = 0, self._calls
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
        if result is None or (isinstance(result, Future) and isinstance(result._job, Captured)):
            return
        for given in (*args, *keywords.values()):
            if result is given:  # as an op returns its `out`
                return
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            result.close()
        raise ArgumentError(
            f"{self._name} is recorded, so a call of it gives a job, and its own result would be "
            f"lost: it returned a {type(result).__name__}. Write into a Buffer argument, as with "
            "out=, and return nothing."
        )

    @uninterrupted
    def _remember(self, key: _Key, graph: Graph) -> None:
        entries = self._entries
        # The callback's argument, the dead reference, serves as pop's default.
        entry = _Entry(graph, key.objects, functools.partial(entries.pop, key.value))
        entry.used = self._calls
        entries[key.value] = entry
        for old, _ in sorted(entries.copy().items(), key=_last_use)[:-_MOST_GRAPHS]:
            entries.pop(old, None)
        self._misses += 1
        if self._misses - len(entries) >= _MOST_WASTED and not self._warned:
            self._warned = True
            warn(
                f"{self._name} was recorded {self._misses} times in a row and never replayed, "
                "which is slower than not recording it. Reuse the same buffers from call to call, "
                "and keep a value that changes in a buffer."
            )

"""The graphs of one recorded function."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from gpuq._errors import ArgumentError
from gpuq._signals import uninterrupted
from gpuq._warn import warn
from gpuq.graph.capture import Captured, KeepAlive, capturing
from gpuq.graph.graph import Graph, record
from gpuq.graph.keys import Key
from gpuq.graph.temporaries import Arena
from gpuq.graph.variables import Variable, reachable
from gpuq.runtime.context import current
from gpuq.runtime.handles import Job
from gpuq.scheduler.core.future import Future
from gpuq.scheduler.core.hazards import Resource

# So many recordings that were of no use earn a warning.
_MOST_WASTED = 16
_MOST_EVICTED = 4096  # that are remembered


class _Entry:
    """A graph that holds only the buffers which nobody else has."""

    def __init__(self, graph: Graph, key: Key) -> None:
        self.graph = graph
        self.used = 0  # the number of the last call that replayed it
        self.operands = key.operands
        self.watches: list[object] = []
        given = set(graph._parameters)
        self.borrowed = {r for r in graph._keep.resources if not r.orphaned and r not in given}

    def settle(self, objects: list[object], forget: Callable[[Any], object]) -> None:
        """Let go of the caller's buffers."""
        everything, own = self.graph._keep, KeepAlive()
        for resource in everything.resources:
            if resource not in self.borrowed:
                own.add(resource)
        self.graph._keep = own
        everything.let_go()
        # Each takes the entry along, before its id can come back as another object's.
        self.watches = [weakref.ref(each, forget) for each in objects]

    def usable(self) -> bool:
        for resource in self.borrowed:
            if resource.orphaned or resource.freed:
                return False
        home = self.graph._home
        return home is None or (home.monitor.refusal is None and not self.graph._lost())

    def shares_with(self, key: Key) -> bool:
        """Whether an argument is a buffer that the graph also has by another name."""
        for target in key.targets:  # noqa: SIM110
            if target.resource in self.borrowed:
                return True
        return False


def _last_use(item: tuple[object, _Entry]) -> int:
    return item[1].used


class Recordings:
    """Threads and finalizers share it with no lock, so each use of a dict is one step."""

    def __init__(
        self, function: Callable[..., object], name: str, by_shape: bool, most_graphs: int
    ) -> None:
        self._function = function
        self._name = name
        self._by_shape = by_shape
        self._most_graphs = most_graphs
        self._entries: dict[object, _Entry] = {}
        self._arena: Callable[[], Arena | None] = type(None)  # a weak reference: its graphs hold it
        self._variables: list[Variable] = []  # whose buffers are part of a key
        # Those that the function itself rebinds, as it last left them. A replay does not.
        self._own: list[tuple[Variable, object]] = []
        self._calls = 0
        self._misses = 0  # since the last hit
        self._evicted: OrderedDict[int, list[object]] = OrderedDict()  # operands, by a key's hash
        self._returned = 0  # calls that an evicted graph would have served
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        # Graphs stay with their devices.
        return Recordings, (self._function, self._name, self._by_shape, self._most_graphs)

    def call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Job[None]:
        context = current()
        if context.capture is not None and (capture := capturing(context)):
            first = len(capture.steps)
            self._run(args, keywords)
            home = context.choose_device(None, None)
            return capture.job_for(home, self._name, first)
        return self._find(args, keywords, self._by_shape, True)

    def prepare(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Job[None]:
        if capturing(current()):
            raise ArgumentError(
                f"{self._name}.prepare() cannot be recorded. Call it outside the recording."
            )
        return self._find(args, keywords, self._by_shape, False)

    def _find(
        self, args: tuple[Any, ...], keywords: dict[str, Any], by_shape: bool, runs: bool
    ) -> Job[None]:
        key = Key(self._name, args, keywords, by_shape)
        self._calls += 1
        if self._own:
            self._check_own()
        entry = self._entries.get(self._place(key, []))
        fresh = entry is None or not entry.usable()
        if entry is None or fresh:
            entry = self._record(key, args, keywords)
        else:
            self._misses, entry.used = 0, self._calls
        shared = entry.shares_with(key)
        job = None
        if not shared:  # first, while a new graph still holds every buffer
            job = entry.graph._replay(key.targets) if runs else entry.graph.prepare()
        if fresh:
            self._remember(key, entry, runs)
        return self._find(args, keywords, False, runs) if job is None else job

    def _place(self, key: Key, objects: list[object]) -> object:
        if not self._variables:
            return key.value
        states = [key.value]
        for variable in self._variables:
            states.append(variable.state(objects))  # type: ignore[arg-type]
        return tuple(states)

    def _check_own(self) -> None:
        own = [(variable, variable.state([])) for variable, _ in self._own]
        if own != self._own:
            self._own = own
            self._entries.clear()

    def _record(self, key: Key, args: tuple[Any, ...], keywords: dict[str, Any]) -> _Entry:
        variables = reachable(self._function, (args, keywords))
        before = [each.state([]) for each in variables]
        recording = record()
        recording._name = self._name
        recording._arena = self._arena() or Arena()
        self._arena = weakref.ref(recording._arena)
        if key.targets:
            (args, keywords), recording._parameters = key.stand_ins((args, keywords))
        try:
            with recording as graph:
                self._run(args, keywords)
                self._check_stand_ins(recording._parameters)
        finally:
            for resource in recording._parameters:
                resource.freed = True  # in case the function has kept one
        self._watch(variables, before)
        return _Entry(graph, key)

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

    def _check_stand_ins(self, parameters: list[Resource]) -> None:
        for resource in parameters:
            if resource.replicas or resource.users:
                raise ArgumentError(
                    f'{self._name} is recorded by="shape", so its buffers only stand for those of '
                    "later calls, and have no .address or contents. Pass the Buffer as the pointer."
                )

    def _watch(self, variables: list[Variable], before: list[object]) -> None:
        """A module's variables are watched for good. A closure's may go out of reach."""
        own = {each.key: each for each, _ in self._own}
        watched = {each.key: each for each in self._variables if isinstance(each.home, dict)}
        known = {each.key for each in self._variables}
        for variable, state in zip(variables, before, strict=True):
            if variable.key in known or variable.may_hold_buffer():
                (watched if variable.state([]) == state else own)[variable.key] = variable
        self._own = [(each, each.state([])) for each in own.values()]
        if watched.keys() - own.keys() != known:
            self._variables = [each for each in watched.values() if each.key not in own]
            self._entries.clear()

    @uninterrupted
    def _remember(self, key: Key, entry: _Entry, wanted: bool) -> None:
        entries, objects = self._entries, key.objects.copy()
        place = self._place(key, objects)
        # The callback's argument, the dead reference, serves as pop's default.
        entry.settle(objects, functools.partial(entries.pop, place))
        entry.used = self._calls
        entries[place] = entry
        self._returned += self._evicted.pop(hash(place), None) is not None
        crowded = False  # by graphs for other buffers or shapes, and not only for other scalars
        if len(entries) > self._most_graphs:
            for old, last in sorted(entries.copy().items(), key=_last_use)[: -self._most_graphs]:
                entries.pop(old, None)
                self._evicted[hash(old)] = last.operands
                crowded = last.operands != entry.operands
            if len(self._evicted) > _MOST_EVICTED:
                self._evicted.popitem(False)
        self._misses += wanted
        # Of the recordings since the last hit, the others may yet be replayed.
        if self._misses - len(entries) >= _MOST_WASTED or self._returned >= _MOST_WASTED:
            self._warn(crowded or self._returned > 0)

    def _warn(self, capped: bool) -> None:
        cause = "cap" if capped else "change"
        if self._warned & {"cap", cause}:
            return
        self._warned.add(cause)
        by_shape = "" if self._by_shape else ', or record by="shape"'
        if capped:
            warn(
                f"{self._name} is recorded again and again, which is slower than not recording it: "
                f"it is called with more sets of arguments than its max_graphs={self._most_graphs}"
                f". Raise that, or use fewer shapes and scalars{by_shape}."
            )
        else:
            warn(
                f"{self._name} was recorded {self._misses} times in a row and never replayed, "
                "which is slower than not recording it. Keep a value that changes in a buffer, and "
                f"reuse the same buffers from call to call{by_shape}."
            )

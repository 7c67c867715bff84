"""The global and closure variables through which a recorded function reaches buffers.

They are found in its code, and in that of the application's functions that it names. Which of those
run cannot be told without tracing, so this errs towards recording again.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from gpuq.data.buffer import Buffer
from gpuq.data.image import Image, SampledImage
from gpuq.graph.graph import Graph

# How far into a variable's value to look. A longer container counts by its identity and length.
_MOST_DEPTH = 6
_MOST_MEMBERS = 256
_MOST_OBJECTS = 10_000
_HOLDERS = (Buffer, Image, SampledImage, Graph)
_OPAQUE = (type, ModuleType, *_HOLDERS)
# Their objects lead to all the rest of the process, and to none of the application's buffers.
_UNRELATED = frozenset({"gpuq", "asyncio", "logging", "threading", "_cffi_backend"})
_CONTAINERS = (list, tuple, dict, deque)
_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})


class Variable:
    """A name in a module, or the cell of a closure."""

    def __init__(self, home: dict[str, Any] | CellType, name: str) -> None:
        self.home = home
        self.name = name
        self.key = id(home), name
        self._looked_into: dict[int, tuple[object, bool]] = {}  # whether an object holds a buffer

    def value(self) -> object:
        if isinstance(self.home, dict):
            return self.home.get(self.name)
        try:
            return self.home.cell_contents
        except ValueError:  # unbound
            return None

    def state(self, objects: list[object]) -> object:
        """Equal while it gives the same buffers, and None if it gives none.

        `objects` gets those that it names by their id.
        """
        return self._state(self.value(), objects, _MOST_DEPTH)

    def may_hold_buffer(self) -> bool:
        return self.value() is None or self.state([]) is not None

    def _state(self, value: Any, objects: list[object], depth: int) -> object:
        kind = type(value)
        if kind is Buffer:
            buffer = value
            layout = buffer._shape, buffer._dtype, buffer._strides
            return buffer._span.resource.serial, buffer._span.lo, layout
        if kind in _PLAIN or not depth:
            return None
        if isinstance(value, SampledImage):
            return self._state(value.image, objects, depth), value.filter, value.address
        if isinstance(value, Image):
            return self._state(value._texels, objects, depth)
        if isinstance(value, _CONTAINERS):
            if len(value) > _MOST_MEMBERS:
                holds = self._state(_members(value)[0][1], [], depth - 1) is not None
                return (id(value), len(value)) if holds else None
        elif kind.__weakrefoffset__:  # else its id could come back unnoticed
            if not self._holds(value):
                return None
            objects.append(value)
            return id(value)
        states = []
        for key, member in _members(value):
            state = self._state(member, objects, depth - 1)
            if state is not None:
                states.append((key, state))
        return tuple(states) or None

    def _holds(self, value: object) -> bool:
        known = self._looked_into.get(id(value))
        if known is None:
            watch = weakref.ref(value, functools.partial(self._looked_into.pop, id(value)))
            holds = any(isinstance(each, _HOLDERS) for each in _contents(value))
            known = self._looked_into[id(value)] = watch, holds
        return known[1]


def _members(value: Any) -> list[tuple[object, object]]:
    """What it refers to directly, by index, key or attribute. No property is run."""
    if isinstance(value, dict):
        return list(islice(dict.items(value), _MOST_MEMBERS))
    if isinstance(value, _CONTAINERS):
        return list(enumerate(islice(value, _MOST_MEMBERS)))
    if isinstance(value, _OPAQUE):
        return []
    if isinstance(value, FunctionType):
        cells = [Variable(cell, "").value() for cell in value.__closure__ or ()]
        return list(enumerate(cells + list(value.__defaults__ or ())))
    kind: Any = type(value)
    slots = _slots(kind)
    if slots is None:
        return []
    members = _members(getattr(value, "__dict__", {})) if "__dict__" in slots else []
    for name, slot in slots.items():
        if name != "__dict__":
            with contextlib.suppress(AttributeError):
                members.append((name, slot.__get__(value)))
    return members


@functools.lru_cache(1024)
def _slots(kind: type) -> dict[str, Any] | None:
    """Where its instances keep their attributes. None if they are not to be looked into."""
    if str(kind.__module__).partition(".")[0] in _UNRELATED:
        return None
    found = [item for base in kind.__mro__ for item in vars(base).items()]
    kept = {k: v for k, v in found if isinstance(v, MemberDescriptorType) and k[:3] != "__w"}
    return kept | {k: v for k, v in found if k == "__dict__"}


def _contents(value: object) -> Iterator[object]:
    """It, and all that it holds, nearest first."""
    pending, seen = deque([(value, _MOST_DEPTH)]), {id(value): value}
    while pending:
        each, depth = pending.popleft()
        yield each
        for _, member in _members(each) if depth and len(seen) < _MOST_OBJECTS else ():
            if type(member) not in _PLAIN and id(member) not in seen:
                seen[id(member)] = member
                pending.append((member, depth - 1))


def reachable(function: object, arguments: Iterable[object]) -> list[Variable]:
    """Those that it may read, whatever they hold.

    It may call any function that it can reach through its arguments or those variables, and any
    method of such an object whose name it has.
    """
    first = next(_functions(function), None)
    package = None if first is None else _package(first.__globals__)
    found: dict[object, Variable] = {}
    classes: set[type] = set()
    modules: dict[int, dict[str, Any]] = {}
    attributes, seen = {"__call__"}, set[FunctionType]()
    values, functions = list(arguments), list(_functions(function))
    while values or functions:
        for value in [each for root in values for each in _contents(root)]:
            if not isinstance(value, ModuleType):
                functions += _functions(value)
                classes.update((value if isinstance(value, type) else type(value)).__mro__)
            elif _is_applications(vars(value), package):
                modules[id(value)] = vars(value)
        variables = []
        for each in functions:
            if each not in seen and _is_applications(each.__globals__, package):
                seen.add(each)
                names, used = _names(each.__code__)
                attributes |= used
                cells = zip(each.__closure__ or (), each.__code__.co_freevars, strict=True)
                variables += [Variable(each.__globals__, name) for name in names]
                variables += [Variable(cell, name) for cell, name in cells]
        for module in modules.values():
            variables += [Variable(module, name) for name in attributes & module.keys()]
        values = [each.value() for each in variables if found.setdefault(each.key, each) is each]
        methods = [vars(kind)[name] for kind in classes for name in attributes & vars(kind).keys()]
        functions = [each for method in methods for each in _functions(method) if each not in seen]
        functions = [each for each in functions if _is_applications(each.__globals__, package)]
    return list(found.values())


def _functions(value: object) -> Iterator[FunctionType]:
    """The plain functions behind a callable, innermost first."""
    if isinstance(value, functools.partial):
        yield from _functions(value.func)
    elif isinstance(value, property):
        yield from _functions(value.fget)
    elif isinstance(value, MethodType | staticmethod | classmethod):
        yield from _functions(value.__func__)
    elif callable(value) and type(value).__dictoffset__ and not isinstance(value, type):
        wrapped = vars(value).get("__wrapped__")
        yield from _functions(None if wrapped is value else wrapped)
        if isinstance(value, FunctionType):
            yield value
        else:
            yield from (each for each in [type(value).__call__] if isinstance(each, FunctionType))


@functools.lru_cache(1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that it reads, and the attributes. Functions defined in it count."""
    steps = dis.get_instructions(code)
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attributes = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names(constant)[0]
            attributes |= _names(constant)[1]
    return frozenset(names), frozenset(attributes)


def _package(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _is_applications(namespace: dict[str, Any], package: str | None) -> bool:
    """Of an installed library, only the one that has the recorded function is looked into."""
    name = _package(namespace)
    if name == "gpuq" or name in sys.stdlib_module_names:
        return False
    return name == package or "-packages" not in str(namespace.get("__file__"))

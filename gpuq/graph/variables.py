"""The global and closure variables through which a recorded function reaches buffers.

They are found in its code, and in that of the application's functions that it names. Which of those
run cannot be told without tracing, so this errs towards recording again.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gpuq.data.buffer import Buffer
from gpuq.data.image import Image, SampledImage

# How far into a variable's value to look. A larger container counts by its identity and length.
_MOST_DEPTH = 4
_MOST_MEMBERS = 256


class Variable:
    """A name in a module, or the cell of a closure."""

    def __init__(self, home: dict[str, Any] | CellType, name: str) -> None:
        self.home = home
        self.name = name
        self.key = id(home), name

    def value(self) -> object:
        if isinstance(self.home, dict):
            return self.home.get(self.name)
        try:
            return self.home.cell_contents
        except ValueError:  # unbound
            return None

    def state(self, objects: list[object]) -> object:
        """Equal while it gives the same buffers. `objects` gets those that it names by their id."""
        return _state(self.value(), objects, _MOST_DEPTH)

    def holds_buffer(self) -> bool:
        return _holds(self.value(), _MOST_DEPTH, set())


def _state(value: Any, objects: list[object], depth: int) -> object:
    if type(value) is Buffer:
        buffer = value
        return buffer._span.resource.serial, buffer._span.lo, buffer._shape, buffer._dtype
    if isinstance(value, SampledImage):
        return _state(value.image, objects, depth), value.filter, value.address
    if isinstance(value, Image):
        return _state(value._texels, objects, depth)
    if isinstance(value, (list, tuple, dict)):
        if not depth or len(value) > _MOST_MEMBERS:
            return id(value), len(value)
        members = value.values() if isinstance(value, dict) else value
        return tuple([_state(each, objects, depth - 1) for each in members])
    kind = type(value)
    if not kind.__dictoffset__:
        return None
    if not kind.__weakrefoffset__:  # so its id could come back unnoticed
        return _state(vars(value), objects, depth)
    objects.append(value)
    return id(value)


def _holds(value: object, depth: int, seen: set[int]) -> bool:
    if isinstance(value, (Buffer, Image, SampledImage)):
        return True
    if not depth or id(value) in seen or isinstance(value, (type, ModuleType, FunctionType)):
        return False
    seen.add(id(value))
    if isinstance(value, (list, tuple)):
        members = value[:_MOST_MEMBERS]
    elif isinstance(value, dict):
        members = list(islice(value.values(), _MOST_MEMBERS))
    else:
        members = list(vars(value).values()) if type(value).__dictoffset__ else []
    for member in members:  # noqa: SIM110
        if _holds(member, depth - 1, seen):
            return True
    return False


def reachable(function: object, args: Iterable[object]) -> list[Variable]:
    """Those that it may read, whatever they hold. Methods are looked for on `args`' classes too."""
    first = next(_functions(function), None)
    package = None if first is None else _package(first.__globals__)
    classes = {type(each) for each in args}
    found: dict[object, Variable] = {}
    pending, seen = list(_functions(function)), set()
    while pending:
        each = pending.pop()
        if each in seen or not _is_applications(each.__globals__, package):
            continue
        seen.add(each)
        code = each.__code__
        names, attributes = _names(code)
        cells = zip(each.__closure__ or (), code.co_freevars, strict=True)
        variables = [Variable(each.__globals__, name) for name in names]
        variables += [Variable(cell, name) for cell, name in cells]
        for variable in variables:  # which grows
            if found.setdefault(variable.key, variable) is not variable and not attributes:
                continue
            value = variable.value()
            if not isinstance(value, ModuleType):
                pending += _functions(value)
                classes.add(value if isinstance(value, type) else type(value))
            elif _is_applications(vars(value), package):
                inner = [Variable(vars(value), name) for name in attributes if name in vars(value)]
                variables += [member for member in inner if member.key not in found]
        for base in {base for kind in classes for base in kind.__mro__}:
            for name in (*attributes, "__call__"):
                pending += _functions(vars(base).get(name))
    return list(found.values())


def _functions(value: object) -> Iterator[FunctionType]:
    """The plain functions behind a callable, innermost first."""
    if isinstance(value, functools.partial):
        yield from _functions(value.func)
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

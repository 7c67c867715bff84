"""A copy of a kernel's function that any pickler takes, and that needs no file where it lands."""

from __future__ import annotations

import ast
import copy
import importlib
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from gpuq.compiler.source import MISSING, Function, Watch, is_fixed
from gpuq.compiler.types import Refusal


class Namespace:
    """Stands for a module of the user's, with the members that the kernel names."""


class _Made:
    """Is unpickled as what a call gives."""

    def __init__(self, function: Callable[[Any], object], argument: object) -> None:
        self.call = function, (argument,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


class Snapshot:
    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def of(self, value: Any) -> Any:
        value = getattr(value, "_function", value) if is_fixed(type(value).__module__) else value
        if type(value) is tuple:
            return tuple(map(self.of, value))
        if _is_users(value):
            return self._copies.setdefault(id(value), Namespace())
        if isinstance(value, ModuleType):
            return _Made(importlib.import_module, value.__name__)
        if isinstance(value, np.finfo):
            return _Made(np.finfo, value.dtype)
        if isinstance(value, FunctionType) and not is_fixed(value.__module__):
            try:
                return self._copies.get(id(value)) or self._function(Function(value))
            except Refusal:
                return value  # it may be in a branch that is never translated
        if isinstance(value, Function):
            return self._copies.get(id(value.live or value)) or self._function(value)
        return value

    def _function(self, function: Function) -> Function:
        nodes = [node for statement in function.body for node in ast.walk(statement)]
        made = self._copies[id(function.live or function)] = copy.copy(function)
        made.live, made.names = None, {}
        made.defaults = {name: self.of(each) for name, each in function.defaults.items()}
        for node in nodes:
            self._take(node, function, made)
        return made

    def _take(self, node: ast.AST, function: Function, made: Function) -> Any:
        """Copy what a name or a dotted name stands for. Returns the original."""
        value = MISSING
        if isinstance(node, ast.Name) and node.id not in function.locals:
            if (value := function.look_up(node.id, Watch())) is not MISSING:
                made.names[node.id] = self.of(value)
        elif isinstance(node, ast.Attribute):
            owner = self._take(node.value, function, made)
            if _is_users(owner):
                value = getattr(owner, node.attr, MISSING)
                if value is not MISSING:
                    setattr(self.of(owner), node.attr, self.of(value))
        return value


def _is_users(thing: object) -> bool:
    return isinstance(thing, Namespace) or (
        isinstance(thing, ModuleType) and not is_fixed(thing.__name__)
    )

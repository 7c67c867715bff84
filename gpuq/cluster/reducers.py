"""How functions and errors are pickled, where the usual way would lose something."""

from __future__ import annotations

import contextlib
import functools
import marshal
import sys
import sysconfig
import tokenize
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tblib import pickling_support

from gpuq.compiler.source import Source, remember, source_of
from gpuq.compiler.types import Refusal

CACHED_FUNCTION = type(functools.cache(len))
_STDLIB = Path(sysconfig.get_path("stdlib"))


@functools.cache
def is_users(module: str | None) -> bool:
    """Whether the module is the user's own code, rather than installed."""
    if module == "__main__":
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    if file is None or str(module).partition(".")[0] == "gpuq":
        return False
    path = Path(file)
    return not path.is_relative_to(_STDLIB) and {"site-packages", "dist-packages"}.isdisjoint(
        path.parts
    )


def nameless(function: types.FunctionType) -> types.FunctionType:
    """A clone that cannot be imported, so that cloudpickle sends its code and its globals.

    Imported by name, it would silently see its module's buffers as they were at the import.
    """
    clone = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__", "__dict__"):
        setattr(clone, name, getattr(function, name))
    return clone


def reduce_code(code: types.CodeType) -> tuple[Any, ...]:
    """With its file's name, which cloudpickle drops from tracebacks, and with its source.

    It may be a Python kernel's helper, or define a kernel, and the worker may not have the file.
    """
    try:
        source = source_of(code)
    except (Refusal, SyntaxError, tokenize.TokenError):
        source = None
    return _code, (marshal.dumps(code), source)


def _code(data: bytes, source: Source | None) -> types.CodeType:
    code: types.CodeType = marshal.loads(data)
    if source is not None:
        remember(code, source)
    return code


def reduce_cached(function: Any) -> tuple[Any, ...]:
    """A function under `functools.cache` or `lru_cache`. It arrives with an empty cache."""
    return _cached, (function.__wrapped__, function.cache_parameters())


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def reduce_traceback(traceback: types.TracebackType) -> Any:
    return pickling_support.pickle_traceback(traceback)


def reduce_error(error: BaseException) -> tuple[Any, ...]:
    """An error with its traceback and causes, whatever arguments its `__init__` takes.

    tblib does that by skipping `__init__`, which leaves slots and fields in C unset. Those hold the
    whole message of a UnicodeDecodeError or of numpy's AxisError.
    """
    rebuild, arguments, *more = pickling_support.pickle_exception(error)
    state = more[0] if more else None
    fields = {
        name: getattr(error, name)
        for kind in type(error).__mro__
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType)
        and (kind, name) != (AttributeError, "obj")  # anything at all, and no part of the message
        and hasattr(error, name)
    }
    return rebuild, arguments, (state, fields), None, None, _restore_error


def _restore_error(error: BaseException, saved: tuple[Any, dict[str, object]]) -> None:
    state, fields = saved
    if state is not None:
        error.__setstate__(state)
    for name, value in fields.items():
        # An unset field in C reads as None, but an OSError prints one that was set to None.
        if not hasattr(error, name) or getattr(error, name) is not value:
            with contextlib.suppress(AttributeError):  # read-only, so `__new__` has set it
                setattr(error, name, value)

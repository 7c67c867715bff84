"""Where events go: a file of JSON lines, or a structlog logger. One thread writes to each."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Coroutine
from contextvars import Context, ContextVar
from functools import cached_property
from typing import Any, Protocol

from gpuq._errors import ArgumentError
from gpuq.log.schema import FAILED, RESERVED

# structlog.contextvars keeps each key in a variable with this prefix, and Ellipsis once unbound.
_PREFIX = "structlog_"
# These would collide with the parameters of structlog's own methods.
_LOGGER_KEYS = RESERVED | {"self", "method_name"}
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode

# The start of an event's JSON object, and the context of its call.
Event = tuple[str, Context | None]


class Sink(Protocol):
    written: int  # events so far. Other threads read it during a write

    def write(self, events: list[Event]) -> BaseException | None:
        """Returns the reason, if any were lost."""

    def close(self) -> None: ...


class Callers:
    """The contexts of the calls that one batched call serves."""

    def __init__(self, contexts: list[Context]) -> None:
        self._contexts = contexts

    @cached_property
    def bound(self) -> dict[str, list[Any]]:
        """For each key, the distinct values that they had bound."""
        found: dict[str, dict[str, Any]] = {}
        for context in self._contexts:
            own, outer = _own_values(context), context.get(callers)
            listed = {} if outer is None else outer.bound
            for key, values in (listed | {key: [own[key]] for key in own}).items():
                found.setdefault(key, {}).update({_as_json(value): value for value in values})
        return {key: list(values.values()) for key, values in found.items()}


callers: ContextVar[Callers] = ContextVar("gpuq_callers")


def _own_values(context: Context) -> dict[str, Any]:
    return {
        variable.name[len(_PREFIX) :]: value
        for variable, value in context.items()
        if value is not Ellipsis and variable.name.startswith(_PREFIX)
    }


def bound_values(context: Context | None, taken: frozenset[str] = RESERVED) -> dict[str, Any]:
    """What was bound at the call, or by a batch's callers. A key that is `taken` is renamed."""
    if not context:
        return {}
    bound = _own_values(context)
    if (served := context.get(callers)) is not None:
        bound = served.bound | bound
    for key in sorted(taken.intersection(bound)):
        free = key
        while free in bound:
            free = f"bound_{free}"
        bound[free] = bound.pop(key)
    return bound


def _as_json(value: object) -> str:
    try:
        text = _encode(value)
        # JSON would turn {1: "a", "1": "b"} into two equal keys.
        if not isinstance(value, dict | list | tuple) or _has_text_keys(value):
            return text
    except BaseException:  # the value's own code may raise anything
        pass
    return _encode(as_text(value))


def as_text(value: object) -> str:
    try:
        return repr(value)
    except BaseException:
        return object.__repr__(value)


def _has_text_keys(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _has_text_keys(item) for key, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))


class FileSink:
    """Appends whole lines, each group in one write, so that processes can share a file."""

    def __init__(self, path: str) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        try:
            self._file = os.open(path, flags, 0o666)
        except (OSError, ValueError) as error:
            raise ArgumentError(
                f"The job log {path!r} cannot be opened: {getattr(error, 'strerror', error)}. "
                "Give log= or GPUQ_LOG a file in a folder that exists and is writable."
            ) from None
        self._torn = self._ends_mid_line(path)
        self.written = 0

    def write(self, events: list[Event]) -> BaseException | None:
        lines = "".join([head + self._tail(context) for head, context in events]).encode()
        data, done = b"\n" * self._torn + lines, 0
        try:
            while done < len(data):
                done += os.write(self._file, data[done:])
        except OSError as error:
            self.written += data.count(b"\n", self._torn, done)
            self._torn = data[done - 1 : done] != b"\n" if done else self._torn
            return error
        self.written += len(events)
        self._torn = False
        return None

    def close(self) -> None:
        os.close(self._file)

    def _tail(self, context: Context | None) -> str:
        bound = bound_values(context)
        return "".join([f",{_encode(key)}:{_as_json(bound[key])}" for key in bound]) + "}\n"

    def _ends_mid_line(self, path: str) -> bool:
        """As it does if an earlier run was killed. Our first line must not be glued to that one."""
        status = os.fstat(self._file)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return False
        try:
            with open(path, "rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
        except OSError:
            return True


class LoggerSink:
    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self.written = 0

    def write(self, events: list[Event]) -> BaseException | None:
        failure = None
        for head, context in events:
            fields = json.loads(head + "}") | bound_values(context, _LOGGER_KEYS)
            event = fields.pop("event")
            try:
                emit = self._logger.error if event == FAILED else self._logger.info
                if isinstance(result := emit(event, **fields), Coroutine):
                    result.close()
                    raise TypeError("log= needs a synchronous logger, such as this one's .sync_bl")
                self.written += 1
            except BaseException as error:  # even SystemExit, which would end only this thread
                failure = error
        return failure

    def close(self) -> None:
        pass


def open_sink(log: object) -> Sink:
    """For a path, a logger or True."""
    if isinstance(log, str):
        return FileSink(log)
    if log is True:
        import structlog

        return LoggerSink(structlog.get_logger("gpuq"))
    return LoggerSink(log)

"""`span`: the host's own work, beside the GPU's in the job log."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar, cast

from gpuq._errors import ArgumentError
from gpuq.log.record import Call, Record
from gpuq.log.schema import CANCELLED
from gpuq.runtime.context import Context, current
from gpuq.scheduler.core.lock import update
from gpuq.scheduler.core.loops import running_loop
from gpuq.scheduler.core.options import log_variable
from gpuq.scheduler.engine import Engine
from gpuq.scheduler.tracer import fault_of

F = TypeVar("F", bound=Callable[..., Any])


class span:
    """Log a block of host work as a job of the kind "span". With the log off, it does nothing.

        with gpuq.span("decode"):
            pixels = bytes.fromhex("ff8000")

    Like a job, it has the name and the tenant of its scope, and the values that were bound. It
    orders nothing and waits for nothing. An exception that leaves the block makes it a failed job.
    As a decorator, it logs each call of a plain or an async function.
    """

    __module__ = "gpuq"

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ArgumentError(f'A span\'s name must be a str, not {name!r}: gpuq.span("decode").')
        self._name = name
        self._entered = False
        self._open: tuple[Engine, Record, Call] | None = None

    def __enter__(self) -> None:
        if self._entered:
            raise ArgumentError("This span is already open. Call gpuq.span() for each block.")
        context = current()
        engine = _logging_engine(context)
        if engine is not None:
            device = context.choose_device(None, None)
            scope = None if context.scope is None else context.scope.active()
            stream = engine.streams.current(running_loop(), device)
            call = engine.tracer.new_call(0, stream.id, scope)
            record = Record("span", 0, perf_counter())
            record.name = self._name if scope is None else scope.prefix + self._name
            record.device = device.index
            self._open = engine, record, call
        self._entered = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        opened, self._open, self._entered = self._open, None, False
        if opened is None:
            return
        engine, record, call = opened
        now, fault = perf_counter(), None if error is None else fault_of(error)
        if fault is not None and not isinstance(error, Exception):  # a cancellation, or Ctrl-C
            fault = fault._replace(event=CANCELLED)
        record.submitted_at = record.queued_at
        record.ran(record.queued_at, now)
        record.close(now, fault)
        if call.chance or fault is not None:
            update(functools.partial(_log, engine, record, call))
            engine.wait_for_log()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ArgumentError(
                f"span cannot decorate the generator {function.__name__}, whose call does none of "
                "its work. Use `with gpuq.span(...):` inside it."
            )

        def call(*args: Any, **keywords: Any) -> Any:
            with span(self._name):
                return function(*args, **keywords)

        async def await_call(*args: Any, **keywords: Any) -> Any:
            with span(self._name):
                return await function(*args, **keywords)

        wrapper = await_call if inspect.iscoroutinefunction(function) else call
        return cast("F", functools.wraps(function)(wrapper))


def _logging_engine(context: Context) -> Engine | None:
    """A span may come before the first job, but starts no scheduler that would not log it."""
    engine = context.started_engine()
    if context.entered is None and (engine is None or engine.refusal is not None):
        engine = None if log_variable() is None else context.engine()
    return None if engine is None or engine.log_writer is None or engine.refusal else engine


def _log(engine: Engine, record: Record, call: Call) -> None:
    if engine.log_writer is not None and not engine.closed:
        engine.last_id += 1
        record.job = call.job = engine.last_id
        engine.log_writer.add((record, call), 1)
        engine.log_writer.nudge()

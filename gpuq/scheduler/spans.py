"""Takes spans of host work to a scheduler's log, and holds those that end before it starts."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from contextvars import copy_context
from functools import partial
from time import perf_counter

from gpuq.log.record import Call, Fault, Record
from gpuq.scheduler.core.lock import update
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.engine import Engine

# No scheduler may ever come for them, as in a worker that only decodes.
MOST_HELD = 1024
_NO_STREAM = 0


class HostSpan:
    """It starts as it is made, and needs no scheduler until it is logged."""

    def __init__(self, name: str, scope: ScopeState | None) -> None:
        self._scope = scope
        self._context = copy_context()
        self._record = Record("span", 0, perf_counter())
        self._record.name = name if scope is None else scope.prefix + name

    def end(self, fault: Fault | None) -> None:
        record, now = self._record, perf_counter()
        record.submitted_at = record.queued_at
        record.ran(record.queued_at, now)
        record.close(now, fault)

    def log(self, engine: Engine, device: int, stream: int) -> None:
        call = self._context.run(engine.tracer.new_call, 0, stream, self._scope)
        if call.chance or self._record.fault is not None:
            self._record.device = device
            update(partial(self._add, engine, call))

    def _add(self, engine: Engine, call: Call) -> None:
        if engine.log_writer is not None and not engine.closed:
            engine.last_id += 1
            self._record.job = call.job = engine.last_id
            engine.log_writer.add((self._record, call), 1)
            engine.log_writer.nudge()


held: deque[HostSpan] = deque(maxlen=MOST_HELD)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=held.clear)  # they are the parent's to log


def log_held(engine: Engine) -> None:
    """`engine` has become the default. With no log, it drops them."""
    with contextlib.suppress(IndexError):  # another thread may be taking them too
        while span := held.popleft():
            if engine.log_writer is not None:
                span.log(engine, 0, _NO_STREAM)

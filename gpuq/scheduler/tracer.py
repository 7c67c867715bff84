"""Keeps a record for each job that somebody watches, and hands it to them as the job retires."""

from __future__ import annotations

from contextvars import copy_context
from math import expm1, log1p
from time import perf_counter

from gpuq._errors import DependencyError, JobCancelledError
from gpuq.log.record import Call, Fault, Record
from gpuq.log.schema import CANCELLED, FAILED
from gpuq.log.writer import LogWriter
from gpuq.scheduler.core.errors import first_cause
from gpuq.scheduler.core.fairness import NORMAL, PRIORITIES
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.meter import Meter, draw
from gpuq.scheduler.core.options import Options
from gpuq.scheduler.core.scopes import ScopeState, tenant_of


class Tracer:
    """With timing or the log on, every job has a record. A meter asks only for some."""

    def __init__(self, options: Options, log_writer: LogWriter | None) -> None:
        self.on = self.timing = options.timing
        self.log_writer = log_writer
        self.chance = options.log_sample
        self.by_steps = options.log_steps
        self.meter: Meter | None = None
        self.exporter: LogWriter | None = None  # which takes records to the meter's sink
        self.batches = 0

    def export(self, meter: Meter | None, exporter: LogWriter | None) -> None:
        self.meter, self.exporter, self.on = meter, exporter, self.timing or meter is not None

    def begin(self, job: BaseJob, cause: BaseJob | None) -> None:
        """For a user's job or a part of one, or an internal job that `cause` needs."""
        parent = job.group if cause is None else cause
        call = job.call = self._watch(job) if parent is None else parent.call
        if call is None:
            return
        if not job.logged_as:
            job.logged_as = job.id
        kind, nbytes = job.describe()
        if kind is None:
            return
        record = job.record = Record(kind, nbytes, perf_counter())
        record.job, record.device = job.logged_as, job.device.index
        if job.group is not None and call.steps > 0:
            record.inner, record.replay = True, call.replay
        if cause is not None and cause.record is not None and not cause.sent:
            cause.record.follows(job.id, None)

    def end(self, job: BaseJob) -> None:
        call, record, job.call = job.call, job.record, None
        if call is None or record is None:
            return
        record.close(perf_counter(), None if job.error is None else fault_of(job.error))
        if self.log_writer is None and self.exporter is None:
            return
        record.name = job.name
        if self.log_writer is not None:
            self._log(self.log_writer, job, record, call)
        wanted = call.trace is not None or (call.measured and record.job == call.job)
        if wanted and not record.inner and self.exporter is not None:
            self.exporter.add((record, call), 1)

    def nudge(self) -> None:
        """Have the writers take up what `end` has left for them. It needs no lock."""
        for writer in self.log_writer, self.exporter:
            if writer is not None:
                writer.nudge()

    def new_call(self, job: int, stream: int, scope: ScopeState | None) -> Call:
        """In the caller's context. It needs no lock."""
        priority = PRIORITIES[NORMAL if scope is None else scope.priority]
        call = Call(job, stream, priority, tenant_of(scope))
        if self.log_writer is not None:
            call.context = copy_context()  # even if it is not picked, since it may fail
            call.chance = self._pick(scope)
            call.by_steps = self.by_steps and call.chance > 0.0
        return call

    def _pick(self, scope: ScopeState | None) -> float:
        """The probability with which a call is picked for the log, or 0 if this one is not."""
        if self.chance >= 1.0:
            return 1.0
        if (draw() if scope is None else scope.lot()) >= self.chance:
            return 0.0
        lots = 1 if scope is None else len(scope.lots)
        return self.chance if lots == 1 else -expm1(lots * log1p(-self.chance))

    def _watch(self, job: BaseJob) -> Call | None:
        measured, trace = False, None
        if self.meter is not None and job.counted:
            job.called_at = perf_counter()
            measured, trace = self.meter.measures(job.called_at), self.meter.trace()
        if not (self.timing or measured or trace is not None):
            return None
        assert job.stream is not None
        call = self.new_call(job.id, job.stream.id, job.scope)
        call.trace = trace
        if measured and self.meter is not None:
            call.measured, call.label = True, self.meter.label(call.tenant)
        return call

    def _log(self, writer: LogWriter, job: BaseJob, record: Record, call: Call) -> None:
        steps, record.steps = record.steps, None
        if steps is not None:
            writer.add((steps, call), len(steps.outline))
        if record.inner:  # of which only a step that is a job of its own has an event
            kept = call.by_steps and job.group is not None and record.kind != "replay"
        else:
            kept = call.chance > 0.0 or record.fault is not None
        if kept:
            writer.add((record, call), 1)


def fault_of(error: BaseException) -> Fault:
    event = CANCELLED if isinstance(error, JobCancelledError) else FAILED
    cause = _text(first_cause(error)) if isinstance(error, DependencyError) else None
    return Fault(event, _text(error), cause)


def _text(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:  # it may be the application's own
        return f"{type(error).__name__}: <exception str() failed>"

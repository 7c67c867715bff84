"""Records as the lines of the log."""

from __future__ import annotations

import os
import time
from json.encoder import encode_basestring_ascii as _quote

from gpuq.log.outline import after_of
from gpuq.log.record import Call, Record
from gpuq.log.schema import DONE, PARTS, SAMPLE, SCHEMA, STEPS, TENANT, WORKER
from gpuq.log.steps import Steps


class Formatter:
    """For one run. It takes a third of json.dumps' time, which seeks each float's shortest form."""

    def __init__(self, worker: str | None) -> None:
        self.run = f'"schema":{SCHEMA},"run":"{os.urandom(6).hex()}"'
        self.worker = "" if worker is None else f',"{WORKER}":{_quote(worker)}'
        self.epoch = time.time() - time.perf_counter()

    def heads(self, subject: Record | Steps, call: Call) -> list[str]:
        """The JSON object of each event, but for the bound values and the closing brace."""
        extra = self.worker
        if call.tenant is not None:
            extra += f',"{TENANT}":{_quote(call.tenant)}'
        sampled = f',"{SAMPLE}":{call.chance!r}' if call.chance < 1.0 else ""
        if isinstance(subject, Steps):
            return [self._head(record, call, extra, sampled) for record in subject.records()]
        record = subject
        if record.kind == "replay" and call.by_steps:
            record = _end_of_steps(record, call)
        elif record.kind == "replay":
            extra += f',"{STEPS}":{call.steps}'
            if record.parts is not None:
                extra += f',"{PARTS}":[{self._parts(record.parts)}]'
        return [self._head(record, call, extra, sampled)]

    def _head(self, record: Record, call: Call, extra: str, sampled: str) -> str:
        event, error, cause, nbytes = DONE, "null", "null", record.nbytes
        if record.fault is not None:
            event, error, nbytes = record.fault.event, _quote(record.fault.error), 0
            sampled = sampled and f',"{SAMPLE}":1.0'  # every sample has it
            cause = "null" if record.fault.cause is None else _quote(record.fault.cause)
        after = after_of(record)
        if len(after) > 1:
            after = sorted(set(after))
        submitted_at = record.submitted_at if record.started_at else 0.0
        batch = f"{record.batch}" if record.batch else "null"
        gpu = "null" if record.gpu < 0.0 else _micros(record.gpu)
        return (
            f'{{"event":"{event}",{self.run},"job":{record.job},"name":{_quote(record.name)},'
            f'"kind":"{record.kind}","device":{record.device},"stream":{call.stream},'
            f'"priority":"{call.priority}","queue":"{record.queue}","batch":{batch},'
            f'"after":{after},"queued_at":{self._moment(record.queued_at)},'
            f'"submitted_at":{self._moment(submitted_at)},'
            f'"started_at":{self._moment(record.started_at)},'
            f'"done_at":{self._moment(record.done_at)},"gpu_us":{gpu},"bytes":{nbytes},'
            f'"wait_us":{{"dependency":{_micros(record.dependency)},"turn":{_micros(record.turn)},'
            f'"pipeline":{_micros(record.pipeline)},"memory":{_micros(record.memory)}}},'
            f'"error":{error},"cause":{cause}{extra}{sampled}'
        )

    def _parts(self, parts: list[Record]) -> str:
        """An object for each queue that they ran on."""
        by_queue: dict[tuple[int, str], list[Record]] = {}
        for part in parts:
            by_queue.setdefault((part.device, part.queue), []).append(part)
        objects = []
        for (device, queue), own in by_queue.items():
            seconds = [part.gpu for part in own]
            objects.append(
                f'{{"device":{device},"queue":"{queue}",'
                f'"started_at":{self._moment(min([part.started_at for part in own]))},'
                f'"ended_at":{self._moment(max([part.ended_at for part in own]))},'
                f'"gpu_us":{"null" if min(seconds) < 0.0 else _micros(sum(seconds))}}}'
            )
        return ",".join(objects)

    def _moment(self, reading: float) -> str:
        if not reading:
            return "null"
        micros = int((reading + self.epoch) * 1e6 + 0.5)
        return f"{micros // 1_000_000}.{micros % 1_000_000:06d}"


def _micros(seconds: float) -> str:
    nanos = int(seconds * 1e9 + 0.5)
    return f"{nanos // 1000}.{nanos % 1000:03d}" if nanos > 0 else "0.0"


def _end_of_steps(replay: Record, call: Call) -> Record:
    """Beside its steps' events, a replay's own only waits for them, so no time counts twice."""
    record = Record(replay.kind, 0, replay.queued_at)
    record.job, record.name, record.device = replay.job, replay.name, replay.device
    record.after = list(range(call.job + 1, call.job + 1 + call.steps))
    record.dependency = record.lapse(replay.done_at)
    record.close(replay.done_at, replay.fault)
    return record

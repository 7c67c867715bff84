"""What is known of one job, gathered as it goes, and its line in the log."""

from __future__ import annotations

from contextvars import Context
from json.encoder import encode_basestring_ascii as _quote

from gpuq.log.schema import DONE, SCHEMA

# json.dumps would take three times as long, most of it to find the shortest form of each float.
_HEAD = (
    f'{{"event":"%s","schema":{SCHEMA},"run":"%s","job":%d,"name":%s,"kind":"%s","device":%d,'
    '"stream":%d,"priority":"%s","queue":"%s","batch":%s,"after":%s,"queued_at":%s,'
    '"submitted_at":%s,"started_at":%s,"done_at":%s,"gpu_us":%s,"bytes":%d,'
    '"wait_us":{"dependency":%s,"turn":%s,"pipeline":%s,"memory":%s},"error":%s,"cause":%s'
)
# The scheduler's own jobs. A wait for one is never a wait for a dependency.
_INTERNAL_KINDS = ("pipeline", "move", "spill", "allocate")


class Record:
    """Times are by `perf_counter`, and 0 until they happen. `gpu` is -1 until measured.

    From `queued_at` on, every moment is charged to one cause of waiting, until the job starts.
    """

    def __init__(self, kind: str, nbytes: int, now: float, context: Context | None) -> None:
        self.kind = kind
        self.nbytes = nbytes
        self.context = context
        self.event = DONE
        self.job = self.device = self.stream = self.batch = 0
        self.name = self.priority = ""
        self.queue = "host"
        self.after: list[int] = []
        self.ahead: list[Record] | None = None  # its producers, while they may still be running
        self.queued_at = self.charged_to = now
        self.submitted_at = self.started_at = self.ended_at = self.done_at = 0.0
        self.gpu = -1.0
        self.dependency = self.turn = self.pipeline = self.memory = 0.0
        self.error: str | None = None
        self.cause: str | None = None

    def follows(self, job: int, record: Record | None) -> None:
        if not self.after or self.after[len(self.after) - 1] != job:
            self.after.append(job)
            if record is not None and not record.done_at and record.kind not in _INTERNAL_KINDS:
                if self.ahead is None:
                    self.ahead = []
                self.ahead.append(record)

    def lapse(self, now: float) -> float:
        """The seconds not yet charged to any cause, which the caller now charges."""
        seconds = max(0.0, now - self.charged_to)
        self.charged_to += seconds
        return seconds

    def waited_for(self, kind: str, now: float) -> None:
        """Charge the wait so far to a job of that kind."""
        if kind == "pipeline":
            self.pipeline += self.lapse(now)
        elif kind in _INTERNAL_KINDS:
            self.memory += self.lapse(now)
        else:
            self.dependency += self.lapse(now)

    def ran(self, started_at: float, ended_at: float) -> None:
        """A job is ready once its producers on its queue are sent, but waits for them to end."""
        self.started_at = max(started_at, self.submitted_at)
        self.ended_at = max(ended_at, self.started_at)
        self.turn += self.lapse(self.started_at)
        if self.ahead is not None:
            behind = max([record.ended_at for record in self.ahead]) - self.queued_at
            behind -= self.dependency + self.pipeline + self.memory
            behind = min(max(behind, 0.0), self.turn)
            self.turn -= behind
            self.dependency += behind

    def add_part(self, part: Record) -> None:
        """The job runs in parts: from the start of the first that is seen, to the last's end."""
        if not part.started_at:
            return
        if not self.started_at:
            self.queue, self.submitted_at = part.queue, part.submitted_at
            self.ran(part.started_at, part.ended_at)
        self.ended_at = max(self.ended_at, part.ended_at)
        self.gpu = self.ended_at - self.started_at

    def head(self, run: str, epoch: float) -> str:
        """Its JSON object, but for the bound values and the closing brace."""
        after = self.after if len(self.after) < 2 else sorted(set(self.after))
        return _HEAD % (
            self.event,
            run,
            self.job,
            _quote(self.name),
            self.kind,
            self.device,
            self.stream,
            self.priority,
            self.queue,
            self.batch or "null",
            after,
            _moment(self.queued_at, epoch),
            _moment(self.submitted_at if self.started_at else 0.0, epoch),
            _moment(self.started_at, epoch),
            _moment(self.done_at, epoch),
            "null" if self.gpu < 0 else _micros(self.gpu),
            self.nbytes,
            _micros(self.dependency),
            _micros(self.turn),
            _micros(self.pipeline),
            _micros(self.memory),
            "null" if self.error is None else _quote(self.error),
            "null" if self.cause is None else _quote(self.cause),
        )


def _moment(reading: float, epoch: float) -> str:
    if not reading:
        return "null"
    micros = int((reading + epoch) * 1e6 + 0.5)
    return f"{micros // 1_000_000}.{micros % 1_000_000:06d}"


def _micros(seconds: float) -> str:
    nanos = int(seconds * 1e9 + 0.5)
    return f"{nanos // 1000}.{nanos % 1000:03d}" if nanos else "0.0"

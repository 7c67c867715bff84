"""Finds the job events in log files, and keeps count of the lines that are something else."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gpuq._errors import ArgumentError
from gpuq.log.schema import RESERVED, SCHEMA, WORKER

# The bounds shut out NaN, and keep every number exact in a double and, as nanoseconds, in 64 bits.
_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Seconds = Annotated[float, Meta(ge=0, le=2**32)]
_Microseconds = Annotated[float, Meta(ge=-1e13, le=1e13)]

# How many objects a damaged line is searched for. With no bound, a long one takes quadratic time.
_RESTARTS = 8
_REASONS = {
    "damaged": "cut short or not JSON",
    "foreign": "not from gpuq",
    "invalid": "with a missing or wrong field",
    "repeated": "repeating a job",
    "blank": "blank",
}


class WaitTimes(Struct, gc=False):
    dependency: _Microseconds
    turn: _Microseconds
    pipeline: _Microseconds
    memory: _Microseconds


class Event(Struct, gc=False):
    """One job. A field that may be null may be absent too, since some renderers drop those."""

    event: Literal["job.done", "job.failed", "job.cancelled"]
    schema: Annotated[int, Meta(ge=1, le=SCHEMA)]
    run: str
    job: _Count
    name: str
    kind: str
    device: _Count
    stream: _Count
    priority: str
    queue: str
    after: list[_Count]
    queued_at: _Seconds
    done_at: _Seconds
    bytes: _Count
    wait_us: WaitTimes
    batch: _Count | None = None
    submitted_at: _Seconds | None = None
    started_at: _Seconds | None = None
    gpu_us: _Microseconds | None = None
    error: str | None = None
    cause: str | None = None
    worker: str | None = msgspec.field(default=None, name=WORKER)


@dataclass
class Skipped:
    lines: int
    first_line: int
    file: str | None  # of that line, if several were read


class Reader:
    """Iterating gives each job's event, and the text that it came from."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.path = paths[0]
        self.skipped: dict[str, Skipped] = {}
        self._number = 0

    def __iter__(self) -> Iterator[tuple[Event, bytes]]:
        for path in self._paths:
            self.path, self._number = path, 0
            yield from self._events()

    def _events(self) -> Iterator[tuple[Event, bytes]]:
        decode = msgspec.json.Decoder(Event).decode
        for line in self._lines():
            self._number += 1
            try:
                event = decode(line)
            except (msgspec.DecodeError, ValueError, RecursionError):
                if found := self._salvage(line):
                    yield found
            else:
                yield event, line

    def skip(self, reason: str) -> None:
        """Count the current line as left out."""
        file = self.path if len(self._paths) > 1 else None
        self.skipped.setdefault(reason, Skipped(0, self._number, file)).lines += 1

    def omissions(self) -> str:
        """A sentence on what was skipped, or nothing."""
        parts = [
            f"{skipped.lines:,} {words} (first at line {skipped.first_line:,}"
            + (")" if skipped.file is None else f" of {skipped.file!r})")
            for reason, words in _REASONS.items()
            if (skipped := self.skipped.get(reason))
        ]
        return f"Skipped lines: {'; '.join(parts)}." if parts else ""

    def _lines(self) -> Iterator[bytes]:
        try:
            with open(self.path, "rb") as file:
                # PowerShell's `>` writes UTF-16.
                if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    with io.TextIOWrapper(file, "utf-16", "replace") as text:
                        yield from map(str.encode, text)
                else:
                    yield from file
        except OSError as error:
            raise ArgumentError(f"Cannot read {self.path!r}: {error.strerror}.") from None

    def _salvage(self, line: bytes) -> tuple[Event, bytes] | None:
        """The slow way, for what a strict parser refuses: a BOM, NaN, a lone surrogate, damage."""
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        if not line:
            self.skip("blank")
            return None
        try:
            fields = _parse(line)
        except (ValueError, RecursionError):
            self.skip("damaged")
            return self._tail(line)
        if not self._is_ours(fields):
            self.skip("foreign")
            return None
        try:
            return _convert(fields), line
        except msgspec.ValidationError:
            self.skip("invalid")
            return None

    def _tail(self, line: bytes) -> tuple[Event, bytes] | None:
        """A whole event at the end of a damaged line, as when a run appends to a log cut short."""
        start = 0
        for _ in range(_RESTARTS):
            if (start := line.find(b'{"', start + 1)) < 0:
                break
            try:
                fields = _parse(line[start:])
                return _convert(fields), line[start:]
            except (msgspec.ValidationError, ValueError, RecursionError):
                continue
        return None

    def _is_ours(self, fields: Any) -> bool:
        """An application may have a "job.done" of its own, but hardly with a schema as well."""
        if not isinstance(fields, dict) or not str(fields.get("event")).startswith("job."):
            return False
        schema = fields.get("schema")
        if isinstance(schema, int) and schema > SCHEMA:
            raise ArgumentError(
                f"Line {self._number:,} of {self.path!r} has schema {schema}, but this gpuq reads "
                f"only up to schema {SCHEMA}. Upgrade gpuq to read it."
            )
        return schema is not None


def bound_values(line: bytes) -> tuple[tuple[str, str], ...]:
    """The keys of an event that are not ours, each with its value as text."""
    return tuple(
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in _parse(line).items()
        if key not in RESERVED
    )


def _parse(line: bytes) -> Any:
    return json.loads(line.decode(errors="replace"))


def _convert(fields: dict[str, Any]) -> Event:
    # msgspec encodes each key that it looks up, which fails on a lone surrogate.
    return msgspec.convert({key: fields[key] for key in RESERVED & fields.keys()}, Event)

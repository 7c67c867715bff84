"""A job's event as the readers take it: its fields, their types and their bounds."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gpuq.log.schema import PARTS, SAMPLE, SCHEMA, STEPS, TENANT, WORKER

# The bounds shut out NaN, and keep every number exact in a double and, as nanoseconds, in 64 bits.
_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Seconds = Annotated[float, Meta(ge=0, le=2**32)]
_Microseconds = Annotated[float, Meta(ge=-1e13, le=1e13)]
_Probability = Annotated[float, Meta(ge=2**-53, le=1)]

Bound = tuple[tuple[str, str], ...]


class WaitTimes(Struct, gc=False):
    dependency: _Microseconds
    turn: _Microseconds
    pipeline: _Microseconds
    memory: _Microseconds


class Part(Struct, gc=False):
    """What one queue ran of a replay."""

    device: _Count
    queue: str
    started_at: _Seconds
    ended_at: _Seconds
    gpu_us: _Microseconds | None = None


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
    tenant: str | None = msgspec.field(default=None, name=TENANT)
    steps: _Count | None = msgspec.field(default=None, name=STEPS)
    parts: list[Part] | None = msgspec.field(default=None, name=PARTS)
    sample: _Probability | None = msgspec.field(default=None, name=SAMPLE)


_KEYS = frozenset(Event.__struct_encode_fields__)


def convert(fields: dict[str, Any]) -> Event:
    """It takes 3.0 or "3" for 3, as data frames and log stores rewrite them."""
    # msgspec encodes each key that it looks up, which fails on a lone surrogate.
    return msgspec.convert({key: fields[key] for key in _KEYS & fields.keys()}, Event, strict=False)


def bound_values(line: bytes) -> Bound:
    """The keys of an event that are not ours, each with its value as text."""
    return tuple(
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in json.loads(line.decode(errors="replace")).items()
        if key not in _KEYS
    )

"""The keywords that add order to a call: `after`, `reads` and `writes`."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable
from typing import Any

from gpuq._errors import ArgumentError
from gpuq.data.buffer import Buffer
from gpuq.data.checks import misplaced
from gpuq.graph.capture import Captured
from gpuq.runtime.context import Context, mixed
from gpuq.scheduler.core.future import Future
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.group import lead_of
from gpuq.scheduler.jobs.operands import READ, UPDATE, Access, Span

_SINGLE = (str, Awaitable, Buffer)  # though they can be iterated


def listed_uses(name: str, reads: Any, writes: Any) -> list[tuple[Span, Access]]:
    """The buffers in `writes=`, and then those in `reads=`."""
    written = [(each._span, UPDATE) for each in _items(name, "writes", writes, Buffer)]
    return written + [(each._span, READ) for each in _items(name, "reads", reads, Buffer)]


def follow(job: BaseJob, after: Any, context: Context) -> None:
    """Apply `after=`."""
    producers = [each._job for each in _items(job.label, "after", after, Future)]
    for producer in producers:
        mine, theirs = job.device.monitor, producer.device.monitor
        if theirs is not mine:
            raise mixed(f"{job.label}: {producer!r}, in after=,", mine, theirs)
        if isinstance(producer, Captured) and producer.capture is not context.capturing():
            raise ArgumentError(
                f"{job.label}: {producer!r}, in after=, is part of a recording that this call is "
                "not part of. Follow the job that graph.replay() returns."
            )
    lead_of(job).after = producers or None


def _items(name: str, keyword: str, given: Any, kind: type) -> list[Any]:
    """Each keyword takes one or several."""
    several = type(given) is list or (
        isinstance(given, Iterable) and not isinstance(given, _SINGLE)
    )
    items = list(given) if several else [given]
    for item in items:
        if not isinstance(item, kind):
            noun = "a Buffer" if kind is Buffer else "a Job"
            raise misplaced(f"{name}: an item of {keyword}=", item, noun)
    return items

"""A log in memory, as columns. An object for each job would take ten times the room."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuq._errors import ArgumentError
from gpuq._log.reader import Reader, Skipped, bound_values
from gpuq._log.schema import WAITS

T = TypeVar("T")
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_CHUNK = 4096  # rows that are held as tuples at a time
_LABELS = ("event", "run", "name", "kind", "priority", "queue", "error", "cause")
_ROW = np.dtype(
    [(field, "i4") for field in (*_LABELS, "bound")]
    + [(field, "i8") for field in ("job", "device", "stream", "batch", "bytes")]
    + [(field, "f8") for field in ("queued_at", "submitted_at", "started_at", "done_at", "gpu_us")]
    + [(cause, "f8") for cause in WAITS]
)


@dataclass(frozen=True)
class Table:
    """The jobs of a log, a row each, in the file's order."""

    # A text is an index into `labels`, and `bound` one into `bound`. A null is NaN, or -1 for
    # `batch`, or label 0.
    jobs: NDArray[Any]
    labels: list[str | None]
    bound: list[tuple[tuple[str, str], ...]]
    # Row r follows the jobs after_ids[after_at[r] : after_at[r + 1]]. `after_rows` has their rows,
    # or -1 for one that is not in the log.
    after_at: Ints
    after_ids: Ints
    after_rows: Ints
    skipped: dict[str, Skipped]
    omissions: str

    def __len__(self) -> int:
        return len(self.jobs)

    def has(self, field: str, label: str) -> NDArray[np.bool_]:
        """Which rows have this text in this field."""
        code = self.labels.index(label) if label in self.labels else -1
        return np.asarray(self.jobs[field] == code)

    def running_us(self) -> Floats:
        """How long each job ran: on the GPU if it was timed there, else as the host saw it."""
        jobs = self.jobs
        seen = (jobs["done_at"] - jobs["started_at"]) * 1e6
        return np.asarray(np.fmax(np.where(np.isnan(jobs["gpu_us"]), seen, jobs["gpu_us"]), 0))

    def runs(self) -> tuple[Ints, Floats, Floats]:
        """Each row's run, numbered in the file's order, and when each run began and ended."""
        run, first = group(self.jobs["run"])
        began, ended = np.full(len(first), np.inf), np.zeros(len(first))
        np.minimum.at(began, run, np.fmin(self.jobs["queued_at"], self.jobs["started_at"]))
        np.maximum.at(ended, run, self.jobs["done_at"])
        return run, began, np.maximum(began, ended)


def group(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """Number the distinct rows of `columns` in sorted order: each row's group, each's first row."""
    order = np.lexsort(columns[::-1])
    opens = np.zeros(len(order), bool)
    opens[:1] = True
    for column in columns:
        opens[1:] |= np.diff(column[order]) != 0
    groups = np.empty(len(order), np.int64)
    groups[order] = np.cumsum(opens) - 1
    return groups, order[opens]


def load(path: str, *, with_bound: bool = False) -> Table:
    """Read a log. Bound values cost a second parse of each line, so they are read on request."""
    reader = Reader(path)
    label: dict[str | None, int] = _numbering(None)
    bound: dict[tuple[tuple[str, str], ...], int] = _numbering(())
    rows_of: dict[str, dict[int, int]] = defaultdict(dict)
    after_at, after_ids = array("q", [0]), array("q")
    packed = bytearray()
    chunk: list[tuple[object, ...]] = []

    for event, line in reader:
        row = len(after_at) - 1
        if rows_of[event.run].setdefault(event.job, row) != row:
            reader.skip("repeated")
            continue
        after_ids.extend(event.after)
        after_at.append(len(after_ids))
        waits = event.wait_us
        # fmt: off
        chunk.append((
            label[event.event], label[event.run], label[event.name], label[event.kind],
            label[event.priority], label[event.queue], label[event.error], label[event.cause],
            bound[bound_values(line)] if with_bound else 0,
            event.job, event.device, event.stream, -1 if event.batch is None else event.batch,
            event.bytes,
            event.queued_at, event.submitted_at, event.started_at, event.done_at, event.gpu_us,
            waits.dependency, waits.turn, waits.pipeline, waits.memory,
        ))
        # fmt: on
        if len(chunk) == _CHUNK:
            packed += np.array(chunk, _ROW).tobytes()
            chunk.clear()
    packed += np.array(chunk, _ROW).tobytes()

    if not packed:
        problem = f"holds no job events. {reader.omissions()}" if reader.skipped else "is empty."
        raise ArgumentError(
            f"{path!r} {problem} To write a log, run some jobs with GPUQ_LOG=FILE or "
            "Scheduler(log=FILE)."
        )

    jobs, labels = np.frombuffer(packed, _ROW), list(label)
    known = {label[run]: rows for run, rows in rows_of.items()}
    runs = np.repeat(jobs["run"], np.diff(after_at))
    after_rows = (known[run].get(job, -1) for run, job in zip(runs.data, after_ids, strict=True))
    return Table(
        jobs,
        labels,
        list(bound),
        np.asarray(after_at),
        np.asarray(after_ids),
        np.fromiter(after_rows, np.int64, len(after_ids)),
        reader.skipped,
        reader.omissions(),
    )


def _numbering(zeroth: T) -> dict[T, int]:
    """Gives each key the next number when it is first looked up."""
    return defaultdict(itertools.count(1).__next__, {zeroth: 0})

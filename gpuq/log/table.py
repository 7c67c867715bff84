"""A log in memory, as columns. An object for each job would take ten times the room."""

from __future__ import annotations

import heapq
import itertools
from array import array
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuq._errors import ArgumentError
from gpuq.log.reader import Reader, Skipped, bound_values
from gpuq.log.schema import WAITS

T = TypeVar("T")
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_SLOWEST = 5
_CHUNK = 4096  # rows that are held as tuples at a time
_LABELS = ("event", "run", "name", "kind", "priority", "queue", "error", "cause", "worker")
_ROW = np.dtype(
    [(field, "i4") for field in (*_LABELS, "bound")]
    + [(field, "i8") for field in ("job", "device", "stream", "batch", "bytes")]
    + [(field, "f8") for field in ("queued_at", "submitted_at", "started_at", "done_at", "gpu_us")]
    + [(cause, "f8") for cause in WAITS]
)


@dataclass(frozen=True)
class Table:
    """The jobs of a log, a row each, in the order that they were read."""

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
    # The rows that took longest from call to finish, longest first, with their bound values.
    slowest: dict[int, dict[str, str]]
    skipped: dict[str, Skipped]
    omissions: str

    def __len__(self) -> int:
        return len(self.jobs)

    def has(self, field: str, label: str) -> NDArray[np.bool_]:
        """Which rows have this text in this field."""
        code = self.labels.index(label) if label in self.labels else -1
        return np.asarray(self.jobs[field] == code)

    def worker_ranks(self) -> Ints:
        """A number for each row that sorts as its worker's name does, and none before any."""
        codes, worker = np.unique(self.jobs["worker"], return_inverse=True)
        names = [self.labels[code] or "" for code in codes]
        return np.asarray(np.argsort(np.argsort(names))[worker])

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


def load(*paths: str, with_bound: bool = False) -> Table:
    """Read logs as one. Bound values cost a second parse of each line, so they are on request."""
    reader = Reader(paths)
    label: dict[str | None, int] = _numbering(None)
    bound: dict[tuple[tuple[str, str], ...], int] = _numbering(())
    rows_of: dict[str, dict[int, int]] = defaultdict(dict)
    after_at, after_ids = array("q", [0]), array("q")
    packed = bytearray()
    chunk: list[tuple[object, ...]] = []
    slowest: list[tuple[float, int, bytes]] = []  # a heap of (seconds, -row, line)

    for event, line in reader:
        row = len(after_at) - 1
        if rows_of[event.run].setdefault(event.job, row) != row:
            reader.skip("repeated")
            continue
        after_ids.extend(event.after)
        after_at.append(len(after_ids))
        if event.kind not in ("synchronize", "replay"):  # which only repeat other jobs' time
            keep = heapq.heappush if len(slowest) < _SLOWEST else heapq.heappushpop
            keep(slowest, (event.done_at - event.queued_at, -row, line))
        waits = event.wait_us
        # fmt: off
        chunk.append((
            label[event.event], label[event.run], label[event.name], label[event.kind],
            label[event.priority], label[event.queue], label[event.error], label[event.cause],
            label[event.worker], bound[bound_values(line)] if with_bound else 0,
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
        each = "Each of " * (len(paths) > 1) + ", ".join(map(repr, paths))
        raise ArgumentError(
            f"{each} {problem} To write a log, run some jobs with GPUQ_LOG=FILE or "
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
        {-row: dict(bound_values(line)) for _, row, line in sorted(slowest, reverse=True)},
        reader.skipped,
        reader.omissions(),
    )


def _numbering(zeroth: T) -> dict[T, int]:
    """Gives each key the next number when it is first looked up."""
    return defaultdict(itertools.count(1).__next__, {zeroth: 0})

"""A log in the Trace Event Format, which Perfetto opens.

A section of the timeline becomes a process, and each lane a thread: Perfetto drops the slices of
one thread that overlap without nesting.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

from gpuq.log.event import Bound
from gpuq.log.schema import SAMPLE, STEPS, TENANT, WAITS, WORKER
from gpuq.log.table import Table
from gpuq.log.timeline import lay_out

_TEXTS = ("event", "run", "priority", "queue", "error", "cause")
_NUMBERS = ("queued_at", "submitted_at", "started_at", "done_at", "gpu_us")
_OPTIONAL_TEXTS = ((WORKER, "worker"), (TENANT, "tenant"))
_OPTIONAL_COUNTS = (("batch", "batch"), (STEPS, "steps"))


def write(table: Table, file: BinaryIO) -> None:
    file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    separator = "\n"
    for event in _events(table):
        file.write((separator + encode(event)).encode())
        separator = ",\n"
    file.write(b"\n]}\n")


def _events(table: Table) -> Iterator[dict[str, Any]]:
    drawn = table.by_device
    timeline = lay_out(drawn)
    start, end = timeline.start.tolist(), timeline.end.tolist()
    bound_of, bound = table.all_bound()
    # Processes and threads share one range of numbers, in which 0 is special.
    ids = itertools.count(1)
    processes: dict[str, int] = {}
    queue_threads: dict[int, dict[str, int]] = {}

    for track in timeline.tracks:
        if track.section not in processes:
            pid = processes[track.section] = next(ids)
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": track.section}}
        for number, lane in enumerate(track.lanes, 1):
            thread = {"pid": processes[track.section], "tid": next(ids)}
            name = track.name if number == 1 else f"{track.name} ({number})"
            yield {"ph": "M", "name": "thread_name", **thread, "args": {"name": name}}
            for row in lane:
                if track.role != "stream":
                    queue_threads[row] = thread
                times = {"ts": start[row] / 1e3, "dur": (end[row] - start[row]) / 1e3}
                values = bound[bound_of[table.origins[row]]]
                yield {"ph": "X", **thread, **times, **_describe(drawn, row, values)}

    def arrow_end(row: int, arrow: int) -> dict[str, Any]:
        middle = (start[row] + end[row]) // 2 / 1e3
        return {"name": "after", "cat": "after", "id": arrow, "ts": middle, **queue_threads[row]}

    at, after = table.after_at.tolist(), table.after_rows.tolist()
    for row in range(len(table)):
        for edge in range(at[row], at[row + 1]):
            if after[edge] >= 0:
                yield {"ph": "s", **arrow_end(after[edge], edge + 1)}
                yield {"ph": "f", "bp": "e", **arrow_end(row, edge + 1)}


def _describe(table: Table, row: int, bound: Bound) -> dict[str, Any]:
    job = dict(zip(table.jobs.dtype.names or (), table.jobs[row].item(), strict=True))
    fields = {field: job[field] for field in ("job", "device", "stream", "bytes")}
    fields |= {field: table.labels[job[field]] for field in _TEXTS if job[field]}
    fields |= {field: job[field] for field in _NUMBERS if not math.isnan(job[field])}
    fields |= {key: table.labels[job[field]] for key, field in _OPTIONAL_TEXTS if job[field]}
    fields |= {key: job[field] for key, field in _OPTIONAL_COUNTS if job[field] >= 0}
    if job["sampled"]:
        fields[SAMPLE] = job["sample"]
    fields["after"] = table.after_ids[table.after_at[row] : table.after_at[row + 1]].tolist()
    fields["wait_us"] = {cause: job[cause] for cause in WAITS}
    fields.update(bound)
    return {"name": table.labels[job["name"]], "cat": table.labels[job["kind"]], "args": fields}

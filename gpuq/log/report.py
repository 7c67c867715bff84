"""What `gpuq report` says of a log, as the document that `--json` prints."""

from __future__ import annotations

from array import array
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuq.log.schema import DONE, EVENTS, WAITS
from gpuq.log.table import Floats, Ints, Table, group

Record = dict[str, Any]


def summarize(table: Table) -> Record:
    run, began, ended = table.runs()
    clustered = np.isin(np.arange(len(began)), run[table.jobs["worker"] != 0])
    # Workers run side by side, so their common time counts once.
    span = (ended - began)[~clustered].sum() + _covered(began[clustered], ended[clustered])
    dispatches, running = table.has("kind", "dispatch"), table.running_us()
    ran = ~np.isnan(table.jobs["started_at"])
    return {
        "jobs": len(table),
        **{name.removeprefix("job."): int(table.has("event", name).sum()) for name in EVENTS},
        "runs": len(began),
        "span_us": _us(span * 1e6),
        "kernels": _times(table, "name", dispatches & ran, running),
        "kinds": _times(table, "kind", ran, running),
        "devices": _devices(table, running),
        "batches": _batches(table),
        "bytes": _bytes(table),
        "wait_us": {cause: _us(table.jobs[cause].sum()) for cause in WAITS},
        "slowest": _slowest(table, running),
        "failures": _failures(table),
        "critical_path": _critical_path(table, running),
        "skipped": {
            reason: {key: value for key, value in asdict(skipped).items() if value is not None}
            for reason, skipped in table.skipped.items()
        },
    }


def _us(value: float) -> float:
    return round(float(value), 3)


def _worker(table: Table, code: int) -> Record:
    return {"worker": table.labels[code]} if code else {}


def _times(table: Table, field: str, rows: NDArray[Any], running: Floats) -> list[Record]:
    """The running times of `rows` for each value of `field`, the largest total first."""
    codes, times = table.jobs[field][rows], running[rows]
    groups, first = group(codes)
    counts, totals = np.bincount(groups), np.bincount(groups, times)
    # One sort serves all groups, of which there may be as many as jobs.
    ranked, starts = times[np.lexsort((times, groups))], np.cumsum(counts) - counts

    def quantile(share: float) -> Floats:
        at = starts + share * (counts - 1)
        low, high = ranked[np.floor(at).astype(int)], ranked[np.ceil(at).astype(int)]
        return np.asarray(low + (high - low) * (at % 1))

    order = np.argsort(-totals, kind="stable")
    columns = codes[first], counts, totals, quantile(0.5), quantile(0.99)
    return [
        {field: table.labels[code], "count": count, "total_us": total, "p50_us": p50, "p99_us": p99}
        for code, count, total, p50, p99 in zip(
            *(column[order].round(3).tolist() for column in columns), strict=True
        )
    ]


def _devices(table: Table, running: Floats) -> list[Record]:
    """A device's use is the share of its runs' time in which any of its queues ran a job."""
    jobs = table.jobs
    run, began, ended = table.runs()
    spans = (ended - began) * 1e6
    # Runs are laid end to end, so that jobs of two runs never count as overlapping.
    start = (jobs["started_at"] - began[run]) * 1e6
    end = np.minimum(start + running, spans[run])
    offset = (np.cumsum(spans) - spans)[run]
    start, end = start + offset, end + offset
    on_gpu = ~np.isnan(start) & ~np.isnan(jobs["gpu_us"])

    def use(rows: Ints, span: float) -> Record:
        timed = rows[on_gpu[rows]]
        busy = _covered(start[timed], end[timed])
        return {"jobs": len(rows), "busy_us": _us(busy), "use": busy / span if span else 0.0}

    devices = []
    for rows in _split(np.arange(len(jobs)), group(table.worker_ranks(), jobs["device"])[0]):
        span = float(spans[np.unique(run[rows])].sum())
        queues = [
            {"queue": table.labels[jobs["queue"][part[0]]], **use(part, span)}
            for part in _split(rows, jobs["queue"])
            if on_gpu[part].any()
        ]
        queues.sort(key=lambda queue: str(queue["queue"]))
        job = jobs[rows[0]]
        where = {**_worker(table, job["worker"]), "device": int(job["device"])}
        devices.append({**where, **use(rows, span), "queues": queues})
    return devices


def _split(rows: Ints, column: NDArray[Any]) -> list[Ints]:
    rows = rows[np.argsort(column[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(column[rows])) + 1)


def _covered(starts: Floats, ends: Floats) -> float:
    """The length of the union of some intervals."""
    order = np.argsort(starts)
    starts, ends = starts[order], ends[order]
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1])
    return float(np.maximum(ends - starts, 0).sum())


def _batches(table: Table) -> Record:
    batched = table.jobs["batch"] >= 0
    sizes = np.bincount(group(table.jobs["run"][batched], table.jobs["batch"][batched])[0])
    if not len(sizes):
        return {"count": 0, "mean": None, "p50": None, "p99": None, "max": None}
    p50, p99 = np.percentile(sizes, [50, 99]).tolist()
    mean, most = float(sizes.mean()), int(sizes.max())
    return {"count": len(sizes), "mean": mean, "p50": p50, "p99": p99, "max": most}


def _bytes(table: Table) -> Record:
    jobs = table.jobs
    moved = np.flatnonzero(table.has("event", DONE) & (jobs["bytes"] > 0))
    return {
        str(table.labels[jobs["kind"][rows[0]]]): sum(jobs["bytes"][rows].tolist())
        for rows in _split(moved, jobs["kind"])
        if len(rows)
    }


def _identity(table: Table, row: int) -> Record:
    job = table.jobs[row]
    return {
        **_worker(table, job["worker"]),
        "run": table.labels[job["run"]],
        "job": int(job["job"]),
        "name": table.labels[job["name"]],
    }


def _slowest(table: Table, running: Floats) -> list[Record]:
    jobs = table.jobs
    return [
        {
            **_identity(table, row),
            "total_us": _us((jobs["done_at"][row] - jobs["queued_at"][row]) * 1e6),
            "running_us": _us(running[row]),
            "wait_us": {cause: _us(jobs[cause][row]) for cause in WAITS},
            "bound": bound,
        }
        for row, bound in table.slowest.items()
    ]


def _failures(table: Table) -> list[Record]:
    """Jobs that ended alike, with the first of each sort.

    Jobs with a cause are alike if their causes are: their own messages each name a different job.
    """
    rows = np.flatnonzero(~table.has("event", DONE))
    event, error, cause = (table.jobs[field][rows] for field in ("event", "error", "cause"))
    groups, first = group(event, cause, np.where(cause == 0, error, 0))
    order = np.argsort(first)
    first, label = first[order], table.labels
    fields = ["event", "error", "cause", "worker", "run", "job", "name"]
    sample = table.jobs[fields][rows[first]].tolist()
    return [
        {
            "event": label[event],
            "count": count,
            "error": label[error],
            "cause": label[cause],
            **_worker(table, worker),
            "run": label[run],
            "job": job,
            "name": label[name],
        }
        for count, (event, error, cause, worker, run, job, name) in zip(
            np.bincount(groups)[order].tolist(), sample, strict=True
        )
    ]


def _critical_path(table: Table, running: Floats) -> Record:
    jobs, path = table.jobs, _longest_chain(table, running)
    elapsed = jobs["done_at"][path].max() - jobs["queued_at"][path].min()
    return {
        **_worker(table, jobs["worker"][path[0]]),
        "run": table.labels[jobs["run"][path[0]]],
        "total_us": _us(running[path].sum()),
        "elapsed_us": _us(elapsed * 1e6),
        "names": _times(table, "name", path, running),
        "jobs": jobs["job"][path].tolist(),
    }


def _longest_chain(table: Table, running: Floats) -> Ints:
    """The rows of the chain of dependencies with the most running time, first to last.

    Neither ids nor lines come in dependency order: a move is made after the job that needs it, and
    queues retire apart. So this is a depth-first walk, with its own stack since chains are long.
    """
    at, after, own = table.after_at.data, table.after_rows.data, running.data
    # A row's total is negative until it is known, so the edge that closes a cycle is never taken.
    total, previous = array("d", [-1]) * len(table), array("q", [-1]) * len(table)
    entered = bytearray(len(table))
    for root in range(len(table)):
        stack = [root]
        while stack:
            row = stack.pop()
            if total[row] >= 0:
                continue
            producers = after[at[row] : at[row + 1]]
            if not entered[row]:
                entered[row] = True
                if unseen := [other for other in producers if other >= 0 and not entered[other]]:
                    stack += row, *unseen
                    continue
            longest = -1.0
            for other in producers:
                if other >= 0 and total[other] > longest:
                    longest, previous[row] = total[other], other
            total[row] = own[row] + max(longest, 0.0)

    path = [int(np.argmax(total))]
    while previous[path[-1]] >= 0:
        path.append(previous[path[-1]])
    return np.array(path[::-1])

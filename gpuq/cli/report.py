"""Summarize a job log: where the time went, what was moved, and what failed.

GPUQ_LOG=FILE or Scheduler(log=FILE) writes a log. Lines that are not gpuq's,
or are damaged, are skipped and counted.

examples:
  gpuq report jobs.jsonl
  gpuq report jobs-*.jsonl
  gpuq report jobs.jsonl --json | jq '.kernels[0]'
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence

from gpuq.cli import output
from gpuq.log import table
from gpuq.log.report import Record, summarize

_ROWS = 20  # of a table; --json has them all
_NAME = 48  # characters
_PATH_ENDS = 4  # ids shown at each end of the critical path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", metavar="LOG", nargs="+", help="files of JSON lines, read as one")
    parser.add_argument("--json", action="store_true", help="print every figure, as JSON")


def execute(args: argparse.Namespace) -> None:
    log = table.load(*map(os.path.expanduser, args.logs))
    if log.omissions:
        output.complain("warning", log.omissions)
    report = summarize(log)
    if args.json:
        output.show_long_json(report)
    else:
        _show(report)


def _show(report: Record) -> None:
    output.show(
        f"{_count(report['jobs'], 'job')} in {_count(report['runs'], 'run')}, over "
        f"{_time(report['span_us'])}: {report['done']:,} done, {report['failed']:,} failed, "
        f"{report['cancelled']:,} cancelled"
    )
    _show_times("kernel", "name", report["kernels"])
    _show_times("kind", "kind", report["kinds"])
    uses = [
        {**use, "name": f"  {use['queue']}" if "queue" in use else _device(use)}
        for device in report["devices"]
        for use in (device, *device["queues"])
    ]
    _show_table(
        ("device", "jobs", "busy", "use"),
        uses,
        lambda use: (use["name"], f"{use['jobs']:,}", _time(use["busy_us"]), f"{use['use']:.1%}"),
        most=len(uses),
    )
    _show_totals(report)
    _show_table(
        ("slowest job", "in all", *report["wait_us"], "running"),
        report["slowest"],
        lambda job: (
            _job(job, report),
            *map(_time, (job["total_us"], *job["wait_us"].values(), job["running_us"])),
        ),
    )
    for job in report["slowest"]:
        if bound := " ".join(f"{key}={_short(value)}" for key, value in job["bound"].items()):
            output.show(f"  #{job['job']}{_run(job, report)}: {bound}")
    _show_path(report)
    _show_failures(report)


def _show_totals(report: Record) -> None:
    batches = report["batches"]
    sizes = (
        "{count:,}, of {mean:,.1f} jobs on average (p50 {p50:,.0f}, p99 {p99:,.0f}, max {max:,})"
    )
    moved = ", ".join(f"{kind} {_size(nbytes)}" for kind, nbytes in report["bytes"].items())
    waits = ", ".join(f"{cause} {_time(us)}" for cause, us in report["wait_us"].items())
    output.show()
    output.show(f"batches:      {sizes.format(**batches) if batches['count'] else 'none'}")
    output.show(f"bytes moved:  {moved or 'none'}")
    output.show(f"jobs' waits:  {waits}")


def _show_path(report: Record) -> None:
    path = report["critical_path"]
    ids = path["jobs"]
    if len(ids) > 2 * _PATH_ENDS + 1:
        ids = [*ids[:_PATH_ENDS], "...", *ids[-_PATH_ENDS:]]
    output.show()
    output.show(
        f"critical path: {_count(len(path['jobs']), 'job')}, running for "
        f"{_time(path['total_us'])} of {_time(path['elapsed_us'])}"
    )
    output.show(f"  {' -> '.join(map(str, ids))}{_run(path, report)}")
    _show_times("on the path", "name", path["names"])


def _show_failures(report: Record) -> None:
    for failure in report["failures"][:_ROWS]:
        outcome = failure["event"].removeprefix("job.")
        output.show()
        output.show(f"{_count(failure['count'], 'job')} {outcome}, first {_job(failure, report)}")
        for field in "error", "cause":
            if failure[field] is not None:
                output.show(f"  {field}: {failure[field]}")
    _show_rest(len(report["failures"]) - _ROWS)


def _show_times(heading: str, field: str, records: list[Record]) -> None:
    _show_table(
        (heading, "count", "total", "p50", "p99"),
        records,
        lambda record: (
            _short(record[field]),
            f"{record['count']:,}",
            *(_time(record[figure]) for figure in ("total_us", "p50_us", "p99_us")),
        ),
    )


def _show_table(
    header: Sequence[str],
    records: list[Record],
    cells: Callable[[Record], Sequence[str]],
    most: int = _ROWS,
) -> None:
    if records:
        output.show()
        output.show_table(header, map(cells, records[:most]), figures=True)
        _show_rest(len(records) - most)


def _show_rest(count: int) -> None:
    if count > 0:
        output.show(f"... and {count:,} more, which --json lists")


def _job(record: Record, report: Record) -> str:
    return f"#{record['job']} {_short(record['name'])}{_run(record, report)}"


def _device(record: Record) -> str:
    worker = f"worker {record['worker']}: " if "worker" in record else ""
    return f"{worker}device {record['device']}"


def _run(record: Record, report: Record) -> str:
    if "worker" in record:
        return f" (worker {record['worker']}, run {record['run']})"
    return f" (run {record['run']})" if report["runs"] > 1 else ""


def _short(name: str) -> str:
    return name if len(name) <= _NAME else f"{name[: _NAME - 3]}..."


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _time(us: float) -> str:
    for scale, unit in (1e6, "s"), (1e3, "ms"):
        if us >= scale:
            return f"{us / scale:,.2f} {unit}"
    return f"{us:.1f} us" if us else "0"


def _size(nbytes: int) -> str:
    for shift, unit in (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if nbytes >> shift:
            return f"{nbytes / (1 << shift):.1f} {unit}"
    return f"{nbytes} B"

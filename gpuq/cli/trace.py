"""Draw a job log as a timeline, with a track for each queue and each stream.

the name of the output chooses its format:
  FILE.html   one page that needs no network: zoom, search, and click a job to
              see what it waited for
  FILE.json   for Perfetto, with arrows for dependencies

examples:
  gpuq trace jobs.jsonl -o jobs.html
  gpuq trace jobs-*.jsonl -o jobs.json
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
from pathlib import Path

from gpuq import ArgumentError
from gpuq.cli import files, output
from gpuq.log import perfetto, table, webpage

_SUFFIXES = (".html", ".json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", metavar="LOG", nargs="+", help="files of JSON lines, read as one")
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="the .html or .json file to write"
    )


def execute(args: argparse.Namespace) -> None:
    logs = [os.path.expanduser(log) for log in args.logs]
    for log in logs:
        check_output(args.output, log)
    draw(logs, args.output)


def check_output(path: str, log: str) -> None:
    if not path.lower().endswith(_SUFFIXES):
        raise ArgumentError(
            f"Cannot tell the format from the name {path!r}. End it in .html for a web page, or "
            "in .json for Perfetto."
        )
    target = files.destination(path)
    is_log = target == Path(os.path.realpath(log))
    with contextlib.suppress(OSError):
        is_log = is_log or target.samefile(log)
    if is_log:
        raise ArgumentError(f"Cannot save to {path!r}: it is the log. Choose another name.")


def draw(logs: list[str], path: str) -> None:
    jobs = table.load(*logs, with_bound=True)
    if jobs.omissions:
        output.complain("warning", jobs.omissions)
    if path.lower().endswith(".html"):
        more = f" and {len(logs) - 1} more" if len(logs) > 1 else ""
        write = functools.partial(webpage.write, jobs, title=os.path.basename(logs[0]) + more)
    else:
        write = functools.partial(perfetto.write, jobs)
    files.save({files.destination(path): write})
    output.show(f"{len(jobs):,} job{'' if len(jobs) == 1 else 's'} drawn in {path}")

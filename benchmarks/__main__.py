"""Measure gpuq, a plain C floor and the peers, and judge the figures against gpuq's targets."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from . import report, subject, targets
from .catalog import CONTESTANTS, SUITES, WORKLOADS, Run
from .runner import Runner


def _some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="Lists are comma-separated. The exit code is 1 if a case of gpuq's did not run.",
    )
    suites = "; ".join(f"{name} ({', '.join(members)})" for name, members in SUITES.items())
    add = parser.add_argument
    add("--suite", type=_some_of(list(SUITES)), default=[], help=f"default all: {suites}")
    add("--only", type=_some_of(WORKLOADS), default=[], help="workloads, beside any --suite")
    add(
        "--contestants",
        type=_some_of(CONTESTANTS),
        default=CONTESTANTS,
        help=f"default all: {', '.join(CONTESTANTS)}",
    )
    add("--quick", action="store_true", help="tiny sizes: checks the code, not the speed")
    add("--json", type=Path, metavar="FILE", help="also write everything to this file")
    add("--time-limit", type=float, default=120, metavar="SECONDS", help="for each contestant")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    chosen = {*options.only, *(name for suite in options.suite for name in SUITES[suite])}
    run = Run(options.quick, [name for name in WORKLOADS if name in chosen or not chosen])
    if "gpuq" in options.contestants:
        run.subject = subject(quick=options.quick)

    with tempfile.TemporaryDirectory(prefix="gpuq-benchmarks-") as scratch:
        for contestant in options.contestants:
            Runner(contestant, run, Path(scratch), options.time_limit).measure()
            if options.json:  # after each, so that an interrupted run keeps what it has
                verdicts = [asdict(verdict) for verdict in targets.judge(run)]
                options.json.write_text(json.dumps({**asdict(run), "targets": verdicts}, indent=1))

    print(report.markdown(run, targets.judge(run)))
    return int(any(problem.contestant == "gpuq" for problem in run.problems))


if __name__ == "__main__":
    sys.exit(main())

"""A contestant's process: runs its cases, and appends what happens to a file of JSON lines.

Usage: python -m benchmarks.worker CONTESTANT EVENTS_FILE FIRST_CASE WORKLOAD...
"""

import asyncio
import faulthandler
import json
import os
import sys
import traceback
from collections.abc import Callable

from . import contestants
from .case import Case, MissingError

_OPENING_SECONDS = 90  # importing torch from a cold disk is slow
_CASE_SECONDS = 30
_MISSING = (MissingError, ModuleNotFoundError)


def _run(case: Case) -> dict[str, float]:
    if not case.uvloop:
        return asyncio.run(case.run())
    import uvloop

    return uvloop.run(case.run())


def _work(contestant: str, first: int, workloads: list[str], emit: Callable[..., None]) -> None:
    """Stop early at a failure or a `fresh` case: the runner goes on in a new process."""
    faulthandler.dump_traceback_later(_OPENING_SECONDS, exit=True)
    module = contestants.load(contestant)
    emit("device", module.device_name())
    cases: list[Case] = [case for case in module.CASES if case.workload in workloads]
    for index, case in enumerate(cases[first:], first):
        if case.fresh and index > first:
            return
        emit("begin", f"{case.workload} ({case.method})", index)
        faulthandler.dump_traceback_later(_CASE_SECONDS, exit=True)
        try:
            figures = _run(case)
        except _MISSING as error:
            emit("problem", "missing", str(error))
            continue
        for figure, value in figures.items():
            emit("figure", figure, case.method, float(value))
    emit("end")


def main(contestant: str, path: str, first: str, *workloads: str) -> None:
    faulthandler.enable()
    with open(path, "a") as events:

        def emit(*event: object) -> None:
            print(json.dumps(event), file=events, flush=True)

        try:
            _work(contestant, int(first), list(workloads), emit)
        except _MISSING as error:
            emit("problem", "missing", str(error))
        finally:
            if sys.exception():
                lines = [line for line in traceback.format_exc().splitlines() if line.strip(" ^~")]
                emit("problem", "failed", "\n".join(lines[-7:]))
            os._exit(0)  # teardown is not measured, so it gets no chance to hang or crash


if __name__ == "__main__":
    main(*sys.argv[1:])

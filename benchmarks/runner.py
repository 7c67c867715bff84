"""Runs one contestant in processes of its own, so that nothing it does can stop the others."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from .catalog import ENTERED, PLAIN, Problem, Result, Run

_ROOT = Path(__file__).parent.parent
_STARTS = 6  # at most, and no further one after _START_SECONDS
_START_SECONDS = 3.0


class Runner:
    def __init__(self, contestant: str, run: Run, scratch: Path, time_limit: float) -> None:
        self._contestant = contestant
        self._run = run
        self._events = scratch / "events.jsonl"
        self._began = time.monotonic()
        self._deadline = self._began + time_limit
        self._environment = {
            **os.environ,
            "BENCHMARK_QUICK": "1" if run.quick else "",
            "BENCHMARK_SCRATCH": str(scratch),
            "GPUQ_CACHE_DIR": str(scratch / "gpuq"),
        }

    def measure(self) -> None:
        """Add this contestant's figures and problems to the run."""
        workloads = [name for name in self._run.workloads if name in ENTERED[self._contestant]]
        if not workloads:
            return
        print(f"measuring {self._contestant}", file=sys.stderr, flush=True)
        position: int | None = 0
        while position is not None:
            position = self._run_cases(workloads, position)
        if "startup" in workloads and self._contestant in self._run.devices:
            self._time_startup()
        self._run.seconds[self._contestant] = time.monotonic() - self._began

    def _run_cases(self, workloads: list[str], position: int) -> int | None:
        """Run one worker from the case at `position`; return where the next should go on."""
        self._events.write_text("")
        _, trouble = self._spawn("worker", str(self._events), str(position), *workloads)
        case, resume = "opening", None
        for line in self._events.read_text().splitlines():
            match json.loads(line):
                case ["device", name]:
                    self._run.devices[self._contestant] = name
                case ["begin", name, index]:
                    case, resume = name, index + 1
                case ["figure", figure, method, value]:
                    self._run.results.append(Result(self._contestant, figure, method, value))
                case ["problem", kind, detail]:
                    self._complain(case, kind, detail)
                case ["end"]:
                    resume = None
        if trouble:
            self._complain(case, *trouble)
        if resume is not None and time.monotonic() >= self._deadline:
            self._complain("the remaining cases", "timed out", "raise --time-limit")
            return None
        return resume

    def _time_startup(self) -> None:
        times: list[float] = []
        while len(times) < _STARTS and sum(times) < _START_SECONDS:
            began = time.monotonic()  # one clock for all processes
            output, trouble = self._spawn("first_result")
            if trouble:
                self._complain("startup", *trouble)
                return
            times.append(float(output.rpartition("first result at ")[2].split()[0]) - began)
        # The worker has warmed most caches, but some are written only on an orderly exit.
        seconds = statistics.median(times[1:] or times)
        self._run.results.append(Result(self._contestant, "startup", PLAIN, seconds))

    def _spawn(self, module: str, *arguments: str) -> tuple[str, tuple[str, str] | None]:
        """Return the process's output, and the kind and detail of a bad ending."""
        try:
            process = subprocess.run(
                [sys.executable, "-m", f"{__package__}.{module}", self._contestant, *arguments],
                cwd=_ROOT,
                env=self._environment,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
                timeout=max(0.0, self._deadline - time.monotonic()),
            )
        except subprocess.TimeoutExpired:
            return "", ("timed out", "raise --time-limit")
        if process.returncode == 0:
            return process.stdout, None
        return process.stdout, _autopsy(process.returncode, process.stderr)

    def _complain(self, case: str, kind: str, detail: str) -> None:
        self._run.problems.append(Problem(self._contestant, case, kind, detail))


def _autopsy(code: int, errors: str) -> tuple[str, str]:
    # faulthandler lists each thread's innermost frame first, so there the start is what matters.
    for mark, kind in ("Timeout (", "timed out"), ("Fatal Python error", "crashed"):
        if mark in errors:
            threads = errors[errors.index(mark) :].split("\n\n")
            return kind, "\n".join(line for text in threads for line in text.splitlines()[:5])
    return "crashed", "\n".join([f"exit code {code}", *errors.splitlines()[-8:]])

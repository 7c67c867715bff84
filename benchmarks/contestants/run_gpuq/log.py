"""What the job log costs to write and to read, and how true its times are."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import msgspec
from structlog.contextvars import bound_contextvars

import gpuq

from ... import measure
from ...case import BASE_MIB, CHAIN, GROUP, SCRATCH, Case, Figures, resident_mib, verify
from ...catalog import PLAIN
from .kernels import Spinner, inc

_BURSTS = 100  # of CHAIN jobs each: a million
_KERNELS = 21

# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024, file=sys.stderr)"""


async def _chain(path: Path, bursts: int) -> tuple[float, list[float]]:
    """Its seconds until the file is whole, and the resident memory after each burst."""
    resident = []
    async with gpuq.Scheduler(log=path):
        x = gpuq.zeros(GROUP, "uint32")
        await inc.prepare()
        began = time.perf_counter()
        for burst in range(bursts):
            with bound_contextvars(request_id=f"request-{burst}"):
                for _ in range(CHAIN):
                    gpuq.dispatch(inc, x, GROUP, threads=GROUP)
            resident.append(resident_mib())
        verify(await gpuq.download(x), bursts * CHAIN, "the counters")
    return time.perf_counter() - began, resident


def _lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(b'"kind":"dispatch"' in line for line in file)


def _dispatches(path: Path) -> list[dict]:
    events = map(json.loads, path.read_text().splitlines())
    return [event for event in events if event["kind"] == "dispatch"]


async def logged() -> Figures:
    path = SCRATCH / "logged.jsonl"
    seconds, resident = await _chain(path, _BURSTS)
    verify(_lines(path), _BURSTS * CHAIN, "the number of logged dispatches")
    path.unlink()
    return {
        "logged": _BURSTS * CHAIN / seconds / 1e3,
        "logged.memory": max(resident) - BASE_MIB,
        "logged.growth": max(resident) - max(resident[: _BURSTS // 5]),
    }


def _report_on(sample: list[dict], copies: int) -> tuple[float, float]:
    """Seconds and peak MiB, for one unbroken chain made of copies of `sample`."""
    path, total = SCRATCH / "report.jsonl", copies * len(sample)
    length = sample[-1]["done_at"] - sample[0]["queued_at"]
    with path.open("wb") as file:
        for job in range(total):
            event = sample[job % len(sample)]
            event["job"], event["after"] = job + 1, [job]
            for field in "queued_at", "submitted_at", "started_at", "done_at":
                event[field] += length
            file.write(msgspec.json.encode(event) + b"\n")
    command = [sys.executable, "-P", "-m", "gpuq", "report", path, "--json"]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *command], capture_output=True, check=True
    )
    seconds = time.perf_counter() - began
    path.unlink()
    found = json.loads(done.stdout)
    verify([found["jobs"], len(found["critical_path"]["jobs"])], total, "the report's counts")
    return seconds, float(done.stderr.split()[-1])


async def report() -> Figures:
    path = SCRATCH / "sample.jsonl"
    await _chain(path, 1)
    sample = _dispatches(path)
    tenth, tenth_memory = await asyncio.to_thread(_report_on, sample, _BURSTS // 10)
    whole, memory = await asyncio.to_thread(_report_on, sample, _BURSTS)
    return {
        "report.tenth": tenth,
        "report.tenth_memory": tenth_memory,
        "report": whole,
        "report.memory": memory,
    }


async def timing() -> Figures:
    path = SCRATCH / "timing.jsonl"
    async with gpuq.Scheduler(log=path):
        spinner = await Spinner.lasting(0.01)
        wall = [await measure.timed(spinner.run) * 1e3 for _ in range(_KERNELS)]

        async def run_all() -> None:
            await [spinner.run() for _ in range(_KERNELS)][-1]

        each = await measure.timed(run_all) * 1e3 / _KERNELS
        await spinner.verify()
    logged = [event["gpu_us"] / 1e3 for event in _dispatches(path)[-2 * _KERNELS :]]
    gpu, queued = logged[:_KERNELS], logged[_KERNELS:]
    errors = [abs(own / seen - 1) for own, seen in zip(gpu, wall, strict=True)]
    return {
        "timing.wall": median(wall),
        "timing.logged": median(gpu),
        "timing.error": 100 * median(errors),
        "timing.queued": 100 * abs(sum(queued) / _KERNELS / each - 1),
    }


CASES = [
    Case("logged", PLAIN, logged, fresh=True),
    Case("report", PLAIN, report),
    Case("timing", PLAIN, timing),
]

"""What the job log and the metrics cost, each beside its target.

The settings take turns, in several rounds, and each figure is the median of its rounds. It needs
OpenTelemetry's SDK, which the `examples` extra has.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import gpuq

from . import measure, subject
from .case import GRAPH, GROUP, REQUEST, SHADERS, Array, Figures, verify

inc = gpuq.Kernel.load(SHADERS / "inc.comp")

LOGS = {"off": None, "steps": {}, "one event": {"log_steps": False}, "1%": {"log_sample": 0.01}}
PAUSE = 0.03  # seconds, in which the log's writer finishes and goes to sleep
NOISE = 0.03  # between two runs of the same gpuq


class Sizes(NamedTuple):
    rounds: int
    seconds: float  # of one measurement
    queued: int  # replays at once
    tasks: int


FULL, QUICK = Sizes(3, 0.25, 100, 256), Sizes(1, 0.03, 3, 16)


class Row(NamedTuple):
    name: str
    off: float | None
    on: float
    most: float | None = None  # the target, for the ratio of the two
    least: float | None = None

    def missed(self) -> bool:
        if self.off is None:
            return False
        return not (self.least or 0) <= self.on / self.off <= (self.most or float("inf"))

    def __str__(self) -> str:
        target = f"≤ {self.most:g}" if self.most else f"≥ {self.least:g}" if self.least else ""
        if self.off is None:
            return f"| {self.name} | | {self.on:,.1f} | | {target} | needs `--against` |"
        verdict = target and ("MISSED" if self.missed() else "met")
        figures = f"{self.off:,.1f} | {self.on:,.1f} | {self.on / self.off:.2f}"
        return f"| {self.name} | {figures} | {target} | {verdict} |"


async def replays(sizes: Sizes) -> Figures:
    """Microseconds for each replay of the current scheduler, and how many it ran."""
    x, count, gpu = gpuq.zeros(GROUP, "uint32"), 0, []
    with gpuq.record() as graph:
        for _ in range(GRAPH):
            gpuq.dispatch(inc, x, GROUP, threads=GROUP)

    async def run(times: int = 1) -> None:
        nonlocal count
        for _ in range(times):
            job = graph.replay()
        await job
        count += times
        gpu.append(job.gpu_time or 0.0)

    async def mean(times: int) -> float:
        """Not a median, which would leave out the turns that the writer takes."""
        seconds = await measure.repeat(lambda: run(times), sizes.seconds)
        return sum(seconds) / len(seconds) / times * 1e6

    for times in 1, sizes.queued:  # until the cuts have settled, and the commands are kept
        await measure.repeat(lambda times=times: run(times), sizes.seconds / 3)
    figures = {"queued": await mean(sizes.queued)}
    await asyncio.sleep(sizes.seconds / 2)
    figures["awaited"] = await mean(1)
    await asyncio.sleep(sizes.seconds / 4)
    for way, pause in ("cold", asyncio.sleep), ("alone", keep_busy):
        times = []
        for _ in range(round(2 * sizes.seconds / PAUSE)):
            await pause(PAUSE)
            times.append(await measure.timed(run))
        figures[way] = median(times) * 1e6
    verify(await gpuq.download(x), GRAPH * count, "the counters")
    return figures | {"gpu": median(gpu[-len(times) :]) * 1e6, "count": count}


async def keep_busy(seconds: float) -> None:
    """A core that sleeps instead comes back slow, by more than the log costs."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:  # noqa: ASYNC110
        await asyncio.sleep(0)


async def logged_replays(name: str, sizes: Sizes, folder: str) -> Figures:
    path, options = Path(folder, "jobs.jsonl"), LOGS[name]
    async with gpuq.Scheduler(**{"log": False} if options is None else {"log": path, **options}):
        figures = await replays(sizes)
    if options is not None:
        text = await asyncio.to_thread(take, path)
        found, steps = text.count(b'"kind":"replay"'), text.count(b'"kind":"dispatch"')
        verify(steps, 0 if name == "one event" else GRAPH * found, "the steps in the log")
        if name != "1%":
            verify(found, figures["count"], "the replays in the log")
    return figures


def take(path: Path) -> bytes:
    text = path.read_bytes()
    path.unlink()
    return text


async def request(array: Array) -> Array:
    await gpuq.dispatch(inc, array, REQUEST, threads=REQUEST)
    return array


async def rate(sizes: Sizes) -> float:
    """Thousands of requests a second: the median of three spells, of which the first warms up."""
    return await measure.request_rate(lambda: request, sizes.tasks, sizes.seconds) / 1e3


async def metered_rate(sizes: Sizes) -> float:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    provider, before = MeterProvider([reader := InMemoryMetricReader()]), gpuq.stats().jobs
    gpuq.telemetry.instrument(meter_provider=provider)
    await rate(sizes)  # the histograms take more than their share of the first second
    figure = await rate(sizes)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {each.name: each.data.data_points for each in metrics}
    verify(sum(p.value for p in points["gpuq.jobs"]), gpuq.stats().jobs - before, "gpuq.jobs")
    verify(points["gpuq.job.gpu.duration"][0].count > 0, True, "the histogram")
    gpuq.telemetry.uninstrument()
    provider.shutdown()
    return figure


async def watched(sizes: Sizes) -> dict[str, Figures]:
    rounds: defaultdict[str, list[Figures]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for name in [*LOGS] * sizes.rounds:
            if name != "1%" or not rounds[name]:  # which has no target
                rounds[name].append(await logged_replays(name, sizes, folder))
    async with gpuq.Scheduler(log=False):
        print(gpuq.current_device())
        for _ in range(sizes.rounds):
            rounds["rate"].append({"off": await rate(sizes), "on": await metered_rate(sizes)})
    return {name: medians(figures) for name, figures in rounds.items()}


async def unwatched(sizes: Sizes) -> Figures:
    async with gpuq.Scheduler(log=False):
        return await replays(sizes) | {"rate": await rate(sizes)}


def medians(rounds: list[Figures]) -> Figures:
    return {key: median(each[key] for each in rounds) for key in rounds[0]}


def compared(folder: str, quick: bool) -> tuple[Figures, Figures]:
    """The unwatched figures of the gpuq in `folder` and of this one, each from new processes."""

    def run(variables: dict[str, str]) -> Figures:
        command = [sys.executable, "-m", "benchmarks.watching", "--unwatched", *["--quick"] * quick]
        output = subprocess.check_output(command, env=os.environ | variables, text=True)
        return dict(json.loads(output.splitlines()[-1]))

    path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    pairs = [(run({"PYTHONPATH": path}), run({})) for _ in range(1 if quick else 3)]
    return medians([other for other, _ in pairs]), medians([own for _, own in pairs])


def table(found: dict[str, Figures], other: Figures, own: Figures) -> list[Row]:
    def replay(title: str, log: str, way: str, most: float | None = None) -> Row:
        return Row(f"{title}, µs", found["off"][way], found[log][way], most)

    steps, whole = found["steps"], found["one event"]
    return [
        replay("A replay by itself, with an event for each step", "steps", "alone", 1.25),
        replay("The same, after the host has slept", "steps", "cold"),
        replay("The same, sustained: each awaited", "steps", "awaited"),
        replay("The same, sustained: queued", "steps", "queued"),
        Row("Its GPU time, without and with the steps' timestamps, µs", whole["gpu"], steps["gpu"]),
        replay("A replay by itself, as one event", "one event", "alone", 1.05),
        replay("The same, after the host has slept", "one event", "cold"),
        replay("The same, sustained: each awaited", "one event", "awaited", 1.05),
        replay("The same, sustained: queued", "one event", "queued", 1.05),
        replay("Replays with their steps, 1% of them: each awaited", "1%", "awaited"),
        Row("Tasks' requests, with metrics, k/s", *found["rate"].values(), least=0.8),
        Row("All off: an awaited replay, µs", other.get("awaited"), own["awaited"], 1 + NOISE),
        Row("All off: tasks' requests, k/s", other.get("rate"), own["rate"], least=1 - NOISE),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.watching", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small and brief, held to no target")
    parser.add_argument(
        "--against",
        metavar="FOLDER",
        help="another gpuq, to compare with when all is off; takes 20 s more",
    )
    parser.add_argument("--unwatched", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.against and not Path(options.against, "gpuq").is_dir():
        parser.error(f"--against must be a folder that holds gpuq, not {options.against!r}")
    sizes = QUICK if options.quick else FULL
    print(subject(quick=options.quick))
    if options.unwatched:
        print(json.dumps(asyncio.run(unwatched(sizes))))
        return 0
    found = asyncio.run(watched(sizes))
    other, own = {}, found["off"] | {"rate": found["rate"]["off"]}
    if options.against:
        other, own = compared(options.against, options.quick)
    rows = table(found, other, own)
    print(f"\n| {GRAPH} steps, {sizes.tasks} tasks | Without | With | Ratio | Target | |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")
    sustained = (GRAPH + 1) / min(found["steps"]["awaited"], found["steps"]["queued"])
    print(f"\nThe log sustains {sustained * 1e6:,.0f} events a second.")
    return int(not options.quick and any(row.missed() for row in rows))


if __name__ == "__main__":
    sys.exit(main())

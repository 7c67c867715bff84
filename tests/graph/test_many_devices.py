"""Graphs whose devices exchange borders at every step."""

import contextlib
import itertools
import json

import numpy as np
import pytest
from graph.common import used
from support import increment, kernel, open_scheduler
from support.common import PATIENCE, assign, ramp, same
from support.ledger import Ledger, faults
from support.rig import Rig, counter, until, value

import gpuq
from gpuq import vulkan

WIDTH = 256
# The source has one more row at each end than the target.
SPREAD = kernel(
    f"y[i] = x[i] + 3u * x[i + {WIDTH}u] + x[i + {2 * WIDTH}u];",
    buffers="uint x, uint y",
    name="spread",
)


def spread(a, b, steps):
    devices = len(gpuq.devices())
    cuts = np.linspace(1, a.shape[0] - 1, devices + 1).astype(int)
    for _ in range(steps):
        for device, (lo, hi) in enumerate(itertools.pairwise(cuts)):
            part = b[lo:hi]
            gpuq.dispatch(
                SPREAD, a[lo - 1 : hi + 1], part, part.size, threads=part.size, device=device
            )
        a, b = b, a


def spread_by_numpy(a, steps):
    a = a.copy()
    for _ in range(steps):
        a[1:-1] = a[:-2] + 3 * a[1:-1] + a[2:]
    return a


def grids(rows):
    """Each device is given its own rows."""
    start = ramp(rows * WIDTH).reshape(rows, WIDTH)
    made, devices = [gpuq.empty_like(start) for _ in range(2)], len(gpuq.devices())
    cuts = [0, *np.linspace(1, rows - 1, devices + 1).astype(int)[1:-1], rows]
    for grid in made:
        for device, (lo, hi) in enumerate(itertools.pairwise(cuts)):
            gpuq.upload(start[lo:hi], out=grid[lo:hi], device=device)
    return start, *made


@pytest.mark.parametrize("steps", [2, 40], ids=["short", "long"])
@pytest.mark.parametrize("how", ["plain", "buffer", "shape"])
@pytest.mark.parametrize("devices", [2, 3])
def test_a_grid_that_fits_no_device_runs_with_only_its_borders_moving(devices, how, steps):
    rows = 600
    with open_scheduler(devices, memory_limit=int(0.6 * 2 * rows * WIDTH * 4)) as scheduler:
        ledger = Ledger(scheduler, {"spread": "rw"})
        start, a, b = grids(rows)
        run = spread if how == "plain" else gpuq.recorded(spread, by=how)
        for _ in range(3):
            run(a, b, steps)
        gpuq.synchronize().result(PATIENCE)
        assert gpuq.stats().bytes_moved == 3 * steps * 2 * (devices - 1) * WIDTH * 4
        same(a, spread_by_numpy(start, 3 * steps))
        assert faults(ledger.take()) == []


def test_a_grid_that_began_whole_on_one_device_ends_up_split():
    with open_scheduler(2, memory_limit=int(0.6 * 2 * 600 * WIDTH * 4)):
        start = ramp(600 * WIDTH).reshape(600, WIDTH)
        a, b = gpuq.asarray(start), gpuq.asarray(start)
        spread(a, b, 4)
        used()
        before = gpuq.stats().bytes_moved
        spread(a, b, 10)
        same(a, spread_by_numpy(start, 14))
        assert gpuq.stats().bytes_moved - before == 10 * 2 * WIDTH * 4


def test_the_devices_do_each_step_side_by_side(gpu):
    _, a, b = grids(10)
    with gpuq.record() as graph:
        spread(a, b, 10)
    waits = [stage.awaits for stage in graph._stages]
    assert waits == [-1, -1, *[n ^ 1 for n in range(18)]]


def test_a_replay_queues_as_little_for_many_steps_as_for_few(rigged):
    with rigged(2) as rig:
        _, a, b = grids(10)
        live = []
        for steps in 10, 100:
            with gpuq.record() as graph:
                spread(a, b, steps)
            rig.plug()
            increment(a)
            before = rig.device._state.monitor.live
            graph.replay()
            live.append(rig.device._state.monitor.live - before)
            rig.open()
        assert live == [4, 4]


@pytest.fixture(params=["merged", "logged"])
def relay(request, rigged, tmp_path):
    """A rig, and a graph that adds 40 to `x` by way of copies on the other device."""
    log = tmp_path / "log" if request.param == "logged" else None
    with rigged(2, log=log, timing=True) as rig:
        x, apart = counter(64), counter(64, device=1)
        with gpuq.record() as graph:
            for _ in range(20):
                there = x.to(1)
                increment(there), increment(apart)
                assign(there, x, device=0)
            del there
        yield rig, graph, x, apart
    if log:
        kinds = [json.loads(line).get("kind") for line in log.read_text().splitlines()]
        assert kinds.count("copy") >= 20


def test_copies_and_temporaries_cross_between_devices(relay):
    _, graph, x, apart = relay
    before = used()
    jobs = [graph.replay() for _ in range(3)]
    increment(x)
    assert (value(x), value(apart)) == (121, 60)
    assert used() <= before + 512 and all(job.gpu_time > 0 for job in jobs)


def test_synchronize_on_any_of_its_devices_waits_for_it(relay):
    _, graph, _, _ = relay
    graph.replay()
    gpuq.synchronize(1).result(PATIENCE)
    assert gpuq.stats(1).pending == 0 and value(relay[3]) == 20


def test_a_cancelled_replay_spoils_its_outputs_and_one_that_has_begun_goes_on(relay):
    rig, graph, x, apart = relay
    rig.plug()
    increment(x), increment(apart, after=increment(x))
    assert graph.replay().cancel()
    rig.open()
    for buffer in x, apart:
        with pytest.raises(gpuq.DependencyError):
            value(buffer)
        gpuq.fill(buffer, 0)
    rig.hold()
    before = gpuq.stats().batches
    job = graph.replay()
    until(lambda: gpuq.stats().batches > before)
    assert not job.cancel()
    rig.open()
    assert value(x) == 40


def test_only_what_depends_on_spoiled_bytes_fails(relay):
    _, graph, x, apart = relay
    with contextlib.suppress(gpuq.GpuqError):
        vulkan.record(lambda _: 1 / 0, writes=[x]).result(PATIENCE)
    with pytest.raises(gpuq.DependencyError, match="ZeroDivisionError"):
        graph.replay().result(PATIENCE)
    assert value(apart) == 20
    gpuq.fill(x, 0)
    graph.replay()
    assert value(x) == 40


def test_a_device_that_is_lost_in_mid_replay_fails_it(relay):
    _, graph, x, _ = relay
    other = Rig(1)
    other.hold()
    before = gpuq.stats(1).batches
    job = graph.replay()
    until(lambda: gpuq.stats(1).batches > before)
    other.lose()
    with pytest.raises(gpuq.GpuqError):
        job.result(PATIENCE)
    with pytest.raises(gpuq.DependencyError):
        value(x)


def test_a_freed_buffer_is_refused(relay):
    _, graph, x, _ = relay
    graph.replay()
    x.free()
    with pytest.raises(gpuq.ClosedError):
        graph.replay()

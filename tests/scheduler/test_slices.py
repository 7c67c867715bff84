"""Long dispatches in slices: every workgroup runs once, and other jobs go in between."""

import contextlib
import itertools
import json
import random
from math import prod

import numpy as np
import pytest
from support import increment, kernel, open_scheduler
from support.common import PATIENCE, ramp, same, shader
from support.narrowings import WAVE, with_small_waves
from support.rig import Rig, counter, in_thread, new_kernel, until, value

import gpuq
from gpuq.device import commands
from gpuq.scheduler.jobs.slices import boxes

N = 16 * WAVE * 64  # threads
ALWAYS = 1e-9  # a `slice_seconds` that makes every slice one wave
IDS = """layout(local_size_x = 8, local_size_y = 4, local_size_z = 2) in;
layout(binding = 0) buffer X { uint x[]; };
layout(push_constant) uniform P { uint width; uint height; };
void main() {
    uvec3 at = gl_GlobalInvocationID;
    if (at / gl_WorkGroupSize == gl_WorkGroupID) x[(at.z * height + at.y) * width + at.x] += 1u;
}"""


@contextlib.contextmanager
def slicing(**options):
    """Gives the number of workgroups in each dispatch that is sent."""
    options = {"slice_seconds": ALWAYS, "queues": 1, **options}
    with open_scheduler(narrow=with_small_waves, **options) as scheduler:
        queue, sent = scheduler._engine.devices[0].open().logical.compute[0], []
        submit = queue.submit

        def noting(batch, marks=0):
            found = [each for each in commands.decode(batch) if isinstance(each, commands.Dispatch)]
            sent.extend(prod(each.groups) for each in found)
            return submit(batch, marks)

        queue.submit = noting
        yield sent


def test_boxes_cover_any_range_of_any_grid_once():
    rng = random.Random(0)
    for _ in range(300):
        grid = tuple(rng.randint(1, 5) for _ in range(3))
        start, stop = sorted(rng.sample(range(prod(grid) + 1), 2))
        found, numbers = list(boxes(grid, start, stop)), []
        for base, counts in found:
            spans = [range(first, first + count) for first, count in zip(base, counts, strict=True)]
            for z, y, x in itertools.product(*reversed(spans)):
                assert x < grid[0] and y < grid[1]
                numbers.append((z * grid[1] + y) * grid[0] + x)
        assert numbers == list(range(start, stop)) and len(found) <= 5


@pytest.mark.parametrize("groups", [(2000, 1, 1), (1, 1500, 1), (50, 41, 1), (7, 11, 23)], ids=str)
def test_every_thread_runs_once_with_the_ids_of_the_whole_grid(groups):
    with slicing() as sent:
        x = gpuq.zeros(64 * prod(groups), "u4")
        for _ in range(2):
            gpuq.dispatch(shader(IDS), x, 8 * groups[0], 4 * groups[1], groups=groups)
        assert value(x) == 2
    assert sum(sent) == 2 * prod(groups) and max(sent) < 2 * WAVE


@pytest.mark.parametrize("kind", ["array", "unaligned view", "strided array"])
def test_what_is_copied_in_and_out_is_copied_once(kind):
    with slicing() as sent:
        whole = ramp(2 * N) if "array" in kind else gpuq.asarray(ramp(2 * N))
        part = slice(None, None, 2) if "strided" in kind else slice(1, N + 1)
        increment(whole[part]).result(PATIENCE)
        wanted = ramp(2 * N)
        wanted[part] += 1
        same(whole, wanted)
    assert len(sent) > 8


def test_a_small_array_stays_with_the_job_through_its_slices():
    count = kernel("atomicAdd(x[i & 3u], 1u);")
    with slicing() as sent:
        x = np.ones(4, "u4")
        gpuq.dispatch(count, x, N, threads=N).result(PATIENCE)
    assert x.tolist() == [N // 4 + 1] * 4 and len(sent) > 8


def test_an_image_is_sliced_too():
    paint = shader("""layout(local_size_x = 8, local_size_y = 8) in;
        layout(binding = 0, r32ui) uniform uimage2D d;
        void main() { imageAtomicAdd(d, ivec2(gl_GlobalInvocationID), 1u); }""")
    with slicing() as sent:
        image, before = gpuq.Image((512, 256), "u4"), ramp(N).reshape(512, 256)
        gpuq.upload(before, out=image)
        gpuq.dispatch(paint, image, threads=(256, 512))
        same(gpuq.download(image).result(PATIENCE), before + 1)
    assert len(sent) > 8


@pytest.mark.parametrize("why", ["turned off", "small", "counts workgroups", "indirect"])
def test_some_dispatches_go_whole(why):
    counts = "x[i] += gl_NumWorkGroups.x / (n / 64u);" if why == "counts workgroups" else "x[i]++;"
    n = 65_472 if why == "small" else N
    with slicing(slice_seconds=None if why == "turned off" else ALWAYS) as sent:
        x, grid = gpuq.zeros(n, "u4"), n // 64
        if why == "indirect":
            grid = gpuq.asarray([grid, 1, 1], "u4")
        gpuq.dispatch(kernel(counts), x, n, groups=grid)
        assert value(x) == 1
    assert len(sent) == 1


def test_an_untimed_kernel_starts_small_and_a_short_one_then_goes_whole():
    with slicing(slice_seconds=10) as sent:
        x = gpuq.zeros(16 * N, "u4")
        increment(x).result(PATIENCE)
        assert sent[:2] == [WAVE, 8 * WAVE]
        sent.clear()
        increment(x).result(PATIENCE)
        assert sent == [256 * WAVE] and value(x) == 2


def test_a_small_job_goes_between_the_slices_of_a_long_one():
    with slicing():
        rig, x, y = Rig(), counter(N), counter()
        rig.hold()
        rig.work(x, "long", seconds=0.002, kernel=new_kernel())
        until(lambda: rig.order)
        in_thread(lambda: rig.work(y, "small")).join(PATIENCE)
        rig.open()
        assert value(x) == value(y) == 1
    assert rig.order.index("small") <= 2 and rig.order.count("long") > 8


@pytest.mark.parametrize("end", ["cancel", "scope", "lost"])
def test_a_job_that_has_begun_ends_whole_or_spoils_its_output(end):
    with slicing():
        rig, x = Rig(), counter(N)
        rig.hold()
        with contextlib.suppress(KeyError), gpuq.scope():
            job = rig.work(x, seconds=0.002)
            until(lambda: rig.order)
            assert end != "cancel" or not job.cancel()
            raise KeyError
        if end == "lost":
            rig.lose()
            with pytest.raises(gpuq.DeviceLostError):
                job.result(PATIENCE)
            with pytest.raises(gpuq.DependencyError):
                value(x)
        else:
            rig.open()
            assert value(x) == 1


def test_the_log_has_one_event_with_the_time_of_all_the_slices(tmp_path):
    with slicing(log=tmp_path / "log"):
        rig = Rig()
        job = rig.work(counter(N), seconds=0.002)
        job.result(PATIENCE)
    events = map(json.loads, (tmp_path / "log").read_text().splitlines())
    (event,) = [each for each in events if each.get("name") == "work"]
    assert len(rig.order) > 8 and job.gpu_time > 0
    assert event["gpu_us"] == pytest.approx(job.gpu_time * 1e6, abs=1)


@pytest.mark.parametrize("by", ["buffer", "shape"])
def test_a_long_step_of_a_graph_is_sliced(by):
    @gpuq.recorded(by=by)
    def step(x):
        spare = gpuq.empty_like(x)
        gpuq.copy(x, out=spare)
        increment(spare)
        gpuq.copy(spare, out=x)

    with slicing() as sent:
        xs = [gpuq.zeros(N, "u4") for _ in range(2)]
        for x in xs * 6:
            step(x)
        assert [value(x) for x in xs] == [6, 6]
    assert sent[0] == WAVE

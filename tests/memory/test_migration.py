"""Data follows jobs across devices, and no more of it than must."""

import asyncio
import contextlib
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import increment, kernel, open_scheduler
from support.programs import Actor, Region, Run, Step

import gpuq

N = 4096
WORDS = np.arange(N, dtype="u4")


def read(source, **keywords):
    """The words of `source` as a kernel sees them."""
    seen = np.zeros(source.size, "u4")
    move = kernel("y[i] = x[i];", buffers="uint x, uint y")
    gpuq.dispatch(move, source, seen, source.size, threads=source.size, **keywords).result()
    return seen


def stamp(target, value, count=None, **keywords):
    count = count or target.size
    write = kernel("x[i] = value;", push="uint value, uint n")
    return gpuq.dispatch(write, target, value, count, threads=count, **keywords)


def fetch(buffer):
    return gpuq.download(buffer).result()


@contextlib.contextmanager
def moving(nbytes):
    gpuq.synchronize().result()
    before = gpuq.stats().bytes_moved
    yield
    gpuq.synchronize().result()
    assert gpuq.stats().bytes_moved - before == nbytes


def test_copies_of_a_driver_are_separate_physical_devices(separate):
    assert [device.info.index for device in gpuq.devices()] == [0, 1]


def test_a_job_runs_where_it_is_told_else_where_its_data_was_made(gpu):
    first, second = gpuq.devices()
    move = kernel("y[i] = x[i];", buffers="uint x, uint y")
    here, there = gpuq.zeros(N, "u4"), gpuq.zeros(N, "u4", device=second)

    def place(*arguments, **keywords):
        return gpuq.dispatch(move, *arguments, N, threads=N, **keywords).device

    assert place(here, there) is second
    assert place(there, here) is first
    assert place(there, WORDS.copy()) is second
    assert place(WORDS, WORDS.copy()) is first
    with gpuq.use(second):
        assert place(there, here) is second
        assert place(here, there, device=0) is first
    assert (here.device, there.device) == (first, second)


def test_a_read_copy_is_kept_until_the_next_write(pair):
    x = gpuq.asarray(WORDS)
    with moving(x.nbytes):
        for device in (1, 0, 1, 0, 1):
            assert_array_equal(read(x, device=device), WORDS)
    with moving(0):
        increment(x, device=1)
    with moving(x.nbytes):
        assert_array_equal(read(x, device=0), WORDS + 1)


def test_readers_that_arrive_together_share_one_move(gpu):
    x, outputs = gpuq.asarray(WORDS), [gpuq.empty(N, "u4", device=1) for _ in range(20)]
    with moving(x.nbytes):
        for y in outputs:
            gpuq.dispatch(kernel("y[i] = x[i];", buffers="uint x, uint y"), x, y, N, threads=N)


def test_only_stale_ranges_move(pair):
    x, expected = gpuq.asarray(WORDS), WORDS.copy()
    with moving(4 * 1024):
        assert_array_equal(read(x[1024:2048], device=1), WORDS[1024:2048])
    with moving(4 * (N - 1024)):
        assert_array_equal(read(x, device=1), WORDS)
    with moving(4 * (5 + 64)):
        for part in (slice(7, 12), slice(2048, 2112)):
            gpuq.fill(x[part], 9)
            expected[part] = 9
        assert_array_equal(read(x, device=1), expected)


@pytest.mark.parametrize("count", [N, 100_000], ids=["small", "large"])
def test_bytes_that_are_overwritten_whole_do_not_move(gpu, count):
    x, words = gpuq.zeros(count, "u4"), np.arange(count, dtype="u4")
    with moving(0):
        with gpuq.use(1):
            gpuq.fill(x, 3)
        gpuq.upload(words, out=x, device=0)
        gpuq.upload(words + 1, out=x, device=1)
        assert_array_equal(fetch(x), words + 1)


def test_a_copy_from_a_read_copy_moves_nothing(gpu):
    x, y = gpuq.asarray(WORDS), gpuq.empty(N, "u4", device=1)
    read(x, device=1)
    with moving(0):
        gpuq.copy(x, out=y)
    assert_array_equal(fetch(y), WORDS)


@pytest.mark.parametrize("qualifier", ["", "writeonly"])
def test_a_kernel_that_writes_half_of_a_buffer_elsewhere_keeps_the_other_half(pair, qualifier):
    half = gpuq.Kernel(f"""#version 450
        layout(local_size_x = 64) in;
        layout(binding = 0) {qualifier} buffer X {{ uint x[]; }};
        void main() {{ x[gl_GlobalInvocationID.x] = 7u; }}""")
    x = gpuq.asarray(WORDS)
    gpuq.dispatch(half, x, threads=N // 2, device=1)
    assert_array_equal(fetch(x), np.where(WORDS < N // 2, 7, WORDS))


@pytest.mark.parametrize(("count", "cut"), [(N, N // 2), (N, 1001), (200_000, 100_032)])
def test_two_devices_that_write_two_halves_both_keep_theirs(pair, count, cut):
    x = gpuq.empty(count, "u4")
    stamp(x[:cut], 1, device=0)
    stamp(x[cut:], 2, device=1)
    expected = np.where(np.arange(count) < cut, 1, 2)
    assert_array_equal(fetch(x), expected)
    for device in (0, 1):
        assert_array_equal(read(x, device=device), expected)


def test_a_buffer_bounces_a_thousand_times(pair):
    x, used = gpuq.asarray(WORDS[:64]), gpuq.stats().memory_used
    with moving(1000 * x.nbytes):
        for turn in range(1, 1001):
            increment(x, device=turn % 2)
    assert_array_equal(fetch(x), WORDS[:64] + 1000)
    assert gpuq.stats().memory_used <= used + 2 * x.nbytes


async def test_dependencies_between_devices_need_no_loop(gpu):
    x = gpuq.zeros(N, "u4")
    for turn in range(20):
        increment(x, device=turn % 2)
    job = gpuq.download(x)
    for _ in range(30_000):
        if not job.done():
            time.sleep(0.001)  # noqa: ASYNC251 - the loop is blocked on purpose
    assert job.done() and set(await job) == {20}


def test_after_orders_jobs_across_devices(pair):
    x, y = gpuq.zeros(1 << 20, "u4"), gpuq.zeros(1, "u4", device=1)
    earlier = [increment(x) for _ in range(5)]
    increment(y, after=[earlier[-1]]).result()
    assert all(job.done() for job in earlier)


@pytest.mark.parametrize("count", [0, 5, (9 << 20) + 3], ids=["empty", "small", "chunked"])
def test_to_makes_a_copy_as_of_the_call(pair, count):
    values = np.random.default_rng(0).integers(0, 256, (1, count), "u1")
    x = gpuq.asarray(values)
    with moving(2 * count):
        there, here = x.to(1), x.to(gpuq.devices()[0])
        back = there.to(0)
        gpuq.fill(x, 0)
    assert [each.device.index for each in (x, there, here, back)] == [0, 1, 0, 0]
    for each in (there, here, back):
        assert_array_equal(fetch(each), values, strict=True)


def test_to_takes_a_view_and_refuses_an_unknown_device(gpu):
    x = gpuq.asarray(WORDS.reshape(4, -1))
    assert_array_equal(fetch(x[2, 1:8].to(1)), WORDS[2049:2056])
    with pytest.raises(gpuq.ArgumentError, match="2"):
        x.to(2)


def test_a_program_of_every_step_runs_on_separate_devices(separate):
    actions = ["scramble", "copy", "mirror", "fill", "tally", "upload", "combine", "download"]
    rng = np.random.default_rng(0)

    def step(action):
        regions = tuple(Region(*map(int, rng.integers((0, 0, 1, 0), (8, 4, 5, 2)))) for _ in "xyz")
        form = str(rng.choice(["plain", "strided", "pinned"]))
        return Step(action, regions, int(rng.integers(2)), form, 0, int(rng.integers(2**32)))

    program = [Actor(kind, "normal", [*map(step, actions * 5)]) for kind in ("task", "thread")]
    asyncio.run(Run().play(program))
    assert all(gpuq.stats(device).bytes_moved for device in (0, 1))


def test_without_migration_data_moves_only_when_told():
    with open_scheduler(2, migrate=False):
        x, y = gpuq.asarray(WORDS), gpuq.empty(N, "u4", device=1)
        move = kernel("y[i] = x[i];", buffers="uint x, uint y")
        with moving(0):
            with pytest.raises(gpuq.ArgumentError, match=r"device 0.*device 1.*migrate=False"):
                increment(x, device=1)
            with pytest.raises(gpuq.ArgumentError, match=r"migrate=False.*\.to\(1\)"):
                gpuq.dispatch(move, x, y, N, threads=N)
            with gpuq.use(1), pytest.raises(gpuq.ArgumentError, match="migrate=False"):
                increment(x)
            with pytest.raises(gpuq.ArgumentError, match="migrate=False"):
                gpuq.upload(WORDS, out=x, device=1)
            with gpuq.use(1):
                gpuq.fill(x[:1], 0)
            increment(x)
        gpuq.copy(x, out=y)
        assert_array_equal(read(y), WORDS + 1)
        assert_array_equal(read(x.to(1)), WORDS + 1)

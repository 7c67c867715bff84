"""Data larger than a device slows a program down, and does not end it."""

import asyncio
import contextlib
import dataclasses
import threading
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import increment, kernel, open_scheduler

import gpuq
from gpuq.scheduler.core.options import Options

MIB = 1 << 20
LIMIT = 4 * MIB


def filled(value, nbytes=MIB, **keywords):
    buffer = gpuq.empty(nbytes // 4, "u4", **keywords)
    gpuq.fill(buffer, value).result()
    return buffer


def touch(buffer, **keywords):
    """Reads all of `buffer`, as far as the scheduler can tell, and returns its first word."""
    first = np.zeros(1, "u4")
    look = kernel("y[i] = x[i];", buffers="uint x, uint y")
    gpuq.dispatch(look, buffer, first, 1, threads=1, **keywords).result()
    return first[0]


def holds(buffer, value):
    return bool((gpuq.download(buffer).result() == value).all())


def moved():
    return gpuq.stats().bytes_moved


@pytest.fixture
def tight():
    with open_scheduler(2, memory_limit=LIMIT) as scheduler:
        yield scheduler


@contextlib.contextmanager
def full_host():
    def empty(*_):
        raise MemoryError

    numpy = types.SimpleNamespace(**{**vars(np), "empty": empty})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuq.memory.pages.np", numpy)
        yield


def test_the_limit_holds_and_spilled_data_comes_back(tight, watch):
    driver = watch()
    sizes = [MIB, 300 << 10, 3 * MIB, 4096, LIMIT, 100 << 10, 2 * MIB, 4]
    buffers = [filled(value, nbytes) for value, nbytes in enumerate(sizes)]
    for buffer in buffers * 2:
        increment(buffer)
    assert all(holds(buffer, value + 2) for value, buffer in enumerate(buffers))
    figures = gpuq.stats(0)
    assert figures.memory_used <= figures.memory_reserved <= figures.memory_budget == LIMIT
    assert driver.peak == LIMIT


@pytest.mark.parametrize("devices", [1, 2])
async def test_200_tasks_that_want_four_times_the_limit_all_finish(devices, watch):
    count = 4 * LIMIT // 200 // 8
    add = kernel("y[i] += x[i];", buffers="uint x, uint y")
    everyone = asyncio.Barrier(200)

    async def task(number):
        with gpuq.use(number % devices):
            x, y = await gpuq.upload(np.full(count, number, "u4")), gpuq.zeros(count, "u4")
            await gpuq.dispatch(add, x, y, count, threads=count)
        await everyone.wait()
        gpuq.dispatch(add, x, y, count, threads=count, device=(number + 1) % devices)
        assert_array_equal(await gpuq.download(y), 2 * number)

    async with open_scheduler(devices, memory_limit=LIMIT // devices):
        drivers = [watch(device) for device in range(devices)]
        await asyncio.wait_for(asyncio.gather(*map(task, range(200))), 60)
        assert moved() >= 3 * LIMIT
        assert all(driver.peak <= LIMIT // devices for driver in drivers)


def test_pooled_blocks_go_before_anything_spills(tight):
    kept = filled(1)
    for nbytes in (MIB, 3 * MIB, 64 << 10, 2 * MIB, 3 * MIB):
        filled(2, nbytes).free()
    assert touch(kept) == 1 and moved() == 0


def test_spare_copies_go_before_anything_spills(tight):
    oldest, foreign = filled(1, 2 * MIB), filled(2, 2 * MIB, device=1)
    touch(foreign, device=0)
    newest = filled(3, 2 * MIB)
    assert (touch(oldest), touch(newest), touch(foreign)) == (1, 3, 2)
    assert moved() == foreign.nbytes


def test_running_jobs_are_waited_for_before_anything_spills(tight):
    kept = filled(1)
    for _ in range(10):
        gpuq.zeros(3 * MIB, "u1")
    gpuq.synchronize().result()
    assert touch(kept) == 1 and moved() == 0


@pytest.mark.parametrize("start", ["zeros", "array"])
def test_a_loop_over_temporaries_spills_nothing(tight, start):
    """One job at a time, these need three quarters of the limit. Overlap must not cost more."""
    increment(filled(0)).result()
    for _ in range(10):
        increment((gpuq if start == "zeros" else np).zeros(3 * MIB // 4, "u4"))
    gpuq.synchronize().result()
    assert moved() == 0


def test_the_least_recently_used_spills_and_only_once(tight):
    a, b, c, d = (filled(value) for value in range(4))
    touch(a)
    e = filled(4)
    assert [touch(each) for each in (a, c, d, e)] == [0, 2, 3, 4] and moved() == MIB
    assert holds(b, 1) and holds(b[5:9], 1) and moved() == MIB  # read where it lies


def test_a_hot_buffer_stays_while_others_stream_past(tight):
    hot, cold = filled(7), []
    for value in range(12):
        cold.append(filled(value))
        before = moved()
        assert touch(hot) == 7 and moved() == before


def test_a_spilled_buffer_can_be_partly_written_copied_and_freed(tight):
    x, y = filled(1), filled(2)
    filled(0, LIMIT).free()
    gpuq.fill(x[3:1000], 5)
    gpuq.copy(y[:10], out=x[-10:])
    y.free()
    expected = np.ones(x.size, "u4")
    expected[3:1000], expected[-10:] = 5, 2
    assert_array_equal(gpuq.download(x.to(1)).result(), expected)


def test_a_copy_needs_room_for_only_one_side(tight):
    x = filled(1, 3 * MIB)
    assert holds(x.to(0), 1) and holds(x, 1)


def test_a_job_that_fits_alone_runs_in_a_fragmented_pool(tight):
    small = [filled(value, 64 << 10) for value in range(64)]
    wanted, large = small[::8], gpuq.zeros((LIMIT - (512 << 10)) // 4, "u4")
    names = [f"x{number}" for number in range(8)]
    add = kernel(
        f"y[i] = {' + '.join(f'{name}[i]' for name in names)};",
        buffers=", ".join(f"uint {name}" for name in ["y", *names]),
    )
    gpuq.dispatch(add, large, *wanted, 1, threads=1)
    assert touch(large) == sum(range(0, 64, 8))


def test_a_job_that_cannot_fit_alone_gives_the_sizes_and_harms_nothing(tight):
    x, y = filled(1, 3 * MIB), filled(2, 2 * MIB)
    add = kernel("y[i] += x[i];", buffers="uint x, uint y", name="add")
    with pytest.raises(gpuq.OutOfMemoryError, match=r"add needs.*\b5 MiB.*\b4 MiB"):
        gpuq.dispatch(add, x, y, 1, threads=1).result()
    with pytest.raises(gpuq.OutOfMemoryError, match=r"\b5 MiB.*\b4 MiB.*memory_limit"):
        increment(gpuq.empty(5 * MIB // 4, "u4"))
    increment(x), increment(y)
    assert holds(x, 2) and holds(y, 3)


def test_arrays_that_cannot_fit_together_are_left_as_they_were(tight):
    x, y = np.ones(3 * MIB // 4, "u4"), np.ones(3 * MIB // 4, "u4")
    add = kernel("y[i] += x[i];", buffers="uint x, uint y")
    with pytest.raises(gpuq.OutOfMemoryError, match=r"\b6 MiB"):
        gpuq.dispatch(add, x, y, 1, threads=1).result()
    assert x.flags.writeable and y.flags.writeable
    increment(y).result()
    assert set(y) == {2}


def test_a_buffer_larger_than_the_machine_is_refused_at_once(gpu):
    with pytest.raises(gpuq.OutOfMemoryError, match="cannot fit"):
        gpuq.zeros(1 << 50, "u1")


def test_the_drivers_budget_is_honoured(watch):
    with open_scheduler():
        driver = watch()
        driver.logical.budget = lambda: LIMIT
        buffers = [filled(value) for value in range(8)]
        assert [touch(buffer) for buffer in buffers] == list(range(8))
        assert driver.peak <= gpuq.stats().memory_budget == LIMIT


def test_a_driver_that_refuses_within_its_budget_causes_spills(watch):
    with open_scheduler():
        driver = watch()
        driver.capacity = LIMIT
        buffers = [filled(value) for value in range(8)]
        assert [touch(buffer) for buffer in buffers] == list(range(8))
        assert driver.refusals and moved()

        large = gpuq.empty(5 * MIB // 4, "u4")
        with pytest.raises(gpuq.OutOfMemoryError, match=r"\b5 MiB"):
            gpuq.fill(large, 1).result()
        with pytest.raises(gpuq.DependencyError):
            touch(large)
        assert [touch(buffer) for buffer in buffers] == list(range(8))

        driver.capacity = 2 * LIMIT
        gpuq.fill(large, 1)
        assert holds(large, 1)


def test_a_full_host_fails_only_the_job_that_needs_a_spill(tight):
    buffers = [filled(value) for value in range(4)]
    with full_host():
        with pytest.raises(gpuq.OutOfMemoryError, match=r"host.*\b1 MiB"):
            filled(4)
        increment(buffers[0]).result()
    assert holds(filled(4), 4)
    assert [touch(buffer) for buffer in buffers] == [1, 1, 2, 3]


def test_a_host_too_full_for_staging_loses_no_data(tight):
    x, out = filled(1), np.zeros(MIB // 4, "u4")
    with full_host():
        for call in (
            lambda: gpuq.pinned(MIB),
            lambda: gpuq.download(x),
            lambda: gpuq.download(x, out=out).result(),
            lambda: touch(x, device=1),
        ):
            with pytest.raises((gpuq.OutOfMemoryError, gpuq.DependencyError), match="host"):
                call()
    assert touch(x, device=1) == 1 and holds(x, 1)


def test_trim_gives_back_what_nothing_uses(watch):
    with open_scheduler(2, memory_limit=16 * MIB):
        assert gpuq.trim() == 0
        driver, kept = watch(), filled(1, 2 * MIB)
        for device in (0, 1):
            filled(2, 3 * MIB, device=device)
        assert gpuq.stats().memory_used == kept.nbytes
        assert gpuq.trim(0) == 3 * MIB
        assert gpuq.stats(0).memory_reserved == driver.held == kept.nbytes
        assert gpuq.stats(1).memory_reserved == 3 * MIB
        assert touch(kept) == 1
        kept.free()
        assert gpuq.trim() == 5 * MIB
        assert gpuq.stats().memory_reserved == driver.held == 0
        assert touch(filled(3)) == 3


def test_trim_is_safe_with_jobs_pending(gpu):
    results = []
    for value in range(30):
        x = gpuq.asarray(np.full(1000 * value + 1, value, "u4"))
        increment(x, device=value % 2)
        results.append(gpuq.download(x))
        gpuq.trim()
    assert [set(job.result()) for job in results] == [{value + 1} for value in range(30)]


def test_the_limit_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("GPUQ_MEMORY_LIMIT", str(LIMIT))
    with open_scheduler(2):
        assert (gpuq.stats(1).memory_budget, gpuq.stats().memory_budget) == (LIMIT, 2 * LIMIT)
    monkeypatch.setenv("GPUQ_MEMORY_LIMIT", "4 MiB")
    with open_scheduler():
        assert gpuq.stats().memory_budget == 4 << 20


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("8GiB", 8 << 30), ("1.5 gib", 3 << 29), ("512Mi", 1 << 29), ("0.1GB", 10**8), ("7B", 7)],
)
def test_a_limit_may_have_a_unit(monkeypatch, text, nbytes):
    assert Options(memory_limit=text).memory_limit == nbytes
    monkeypatch.setenv("GPUQ_MEMORY_LIMIT", text)
    assert Options().memory_limit == nbytes


@pytest.mark.parametrize("text", ["8G", "GiB", "-1GiB", "0MiB", "1.5", "8GiBs", "1e9", "٣"])
def test_a_doubtful_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("GPUQ_MEMORY_LIMIT", text)
    with pytest.raises(gpuq.ArgumentError, match=rf"GPUQ_MEMORY_LIMIT.*bytes.*8GiB.*{text}"):
        gpuq.Scheduler()


@pytest.mark.parametrize("limit", [0, -1, 1.5, "1G", True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(gpuq.ArgumentError, match="memory_limit"):
        gpuq.Scheduler(memory_limit=limit)


def test_an_idle_chunk_that_is_a_little_too_large_does_not_keep_a_job_out():
    with open_scheduler(memory_limit=4 << 20):
        gpuq.zeros(1 << 20).free()
        gpuq.synchronize().result(60)
        large, small = gpuq.zeros((1 << 20) - 9000, "u4"), gpuq.zeros(64, "u4")
        increment(large, reads=[small])
        assert gpuq.download(large).result(60).all()


def test_the_small_buffers_of_one_job_share_chunks():
    def few_allocations(info):
        return dataclasses.replace(
            info, limits=dataclasses.replace(info.limits, max_allocations=64)
        )

    with open_scheduler(narrow=few_allocations, memory_limit=8 << 20):
        buffers = [gpuq.empty(4096, "u4") for _ in range(200)]
        with gpuq.record() as graph:
            for each in buffers:
                gpuq.fill(each, 5)
        graph.replay().result(60)
        assert set(gpuq.download(buffers[-1]).result(60)) == {5}


def test_a_small_download_reads_the_bytes_where_they_are_at_its_turn():
    """The buffer is on the device at the call. A job that is ahead of it then spills that."""
    with open_scheduler(memory_limit=LIMIT):
        x, release = filled(7), threading.Event()
        gpuq.vulkan.record(lambda _: release.wait(30), reads=[x])  # the spill waits for this
        everything = gpuq.empty(LIMIT // 4, "u4")
        gpuq.fill(everything, 1)
        gpuq.stats()  # by now the fill has had its turn, and waits for memory
        job = gpuq.download(x[:64])
        release.set()
        assert (job.result() == 7).all()
        assert moved() == MIB  # out, and not back


def test_a_small_download_gathers_bytes_from_several_devices():
    with open_scheduler(2):
        x = filled(7)
        increment(x[:64], device=1).result()
        increment(x[128:192], device=0).result()
        before = moved()
        got = gpuq.download(x[32:160]).result()
        assert_array_equal(got, np.repeat([8, 7, 7, 8], 32))
        assert moved() == before


def test_a_small_download_of_a_spilled_buffer_waits_for_no_kernel(rigged):
    with rigged(memory_limit=LIMIT) as rig:
        x = filled(7)
        filled(1, LIMIT - MIB // 2)
        rig.plug()
        assert (gpuq.download(x[:64]).result(30) == 7).all()

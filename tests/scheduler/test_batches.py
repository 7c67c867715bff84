"""A submission is bounded by the GPU time that it is expected to take, and by the job cap."""

import pytest
from support import kernel
from support.rig import PATIENCE, counter, until, value

import gpuq
from gpuq.scheduler.batch import Batch
from gpuq.scheduler.core.options import Options
from gpuq.scheduler.timing import DeviceTimer


def run(rig, x, count, label="work", **keywords):
    """Queue `count` jobs at once, and return the sizes of the batches that they ran in."""
    rig.plug()
    rig.batches.clear()
    for _ in range(count):
        rig.work(x, label, **keywords)
    rig.open()
    gpuq.synchronize().result(PATIENCE)
    return [len(batch) for batch in rig.batches]


def test_200_jobs_of_50_ms_never_share_a_submission(rig):
    x = counter()
    assert run(rig, x, 200, seconds=0.05) == [1] * 200
    assert value(x) == 200


def test_an_unknown_kernel_goes_alone_and_ramps_up(rig):
    sizes = run(rig, counter(), 1000, seconds=2e-6)
    assert sizes[0] == 1
    assert sizes[1] < 16
    assert max(sizes) == Options.max_batch_jobs
    assert len(sizes) < 40


def test_a_known_kernel_at_a_new_size_is_unknown(rig):
    small, large = counter(), counter(1 << 14)
    run(rig, small, 500, seconds=2e-6)
    assert run(rig, large, 20, seconds=0.05) == [1] * 20
    assert run(rig, small, 60, seconds=2e-6) == [60]


def test_a_loop_count_in_the_push_constants_is_a_size_too(rig):
    x = counter()
    loop = kernel("for (uint r = 0; r < rounds; r++) x[i] += 1u;", push="uint n, uint rounds")
    for _ in range(500):
        gpuq.dispatch(loop, x, 4, 1, threads=4)
    rig.hold()
    before = gpuq.stats().batches
    jobs = [gpuq.dispatch(loop, x, 4, 10_000, threads=4) for _ in range(50)]
    assert gpuq.stats().batches > before
    assert sum(job.cancel() for job in reversed(jobs)) >= 40


def test_an_estimate_that_is_too_low_is_corrected_by_one_batch(rig):
    x = counter()
    run(rig, x, 500, seconds=2e-6)
    run(rig, x, 1, seconds=0.05)
    assert run(rig, x, 50, seconds=0.05) == [1] * 50


def test_an_estimate_that_is_too_high_recovers(rig):
    x = counter()
    run(rig, x, 3, seconds=0.05)
    assert len(run(rig, x, 1000, seconds=2e-6)) < 60


def test_one_quick_run_does_not_make_a_slow_kernel_trusted(rig):
    x = counter()
    run(rig, x, 3, seconds=0.05)
    run(rig, x, 1, seconds=2e-6)
    assert max(run(rig, x, 200, seconds=0.05)) * 0.05 < 1


def test_a_kernel_that_slows_down_among_quick_ones_is_found_out(rig):
    x, y, quick = counter(), counter(), rig.prepared()
    run(rig, x, 300, seconds=2e-6)
    run(rig, y, 300, seconds=2e-6, kernel=quick)
    rig.plug()
    rig.work(x, seconds=0.05)
    for _ in range(100):
        rig.work(y, seconds=2e-6, kernel=quick)
    rig.open()
    gpuq.synchronize().result(PATIENCE)
    assert max(run(rig, x, 100, seconds=0.05)) * 0.05 < 1
    assert len(run(rig, y, 500, seconds=2e-6, kernel=quick)) < 40


@pytest.mark.parametrize("cap", [1, 7])
def test_the_job_cap_holds(rigged, cap):
    with rigged(max_batch_jobs=cap) as rig:
        x = counter()
        assert max(run(rig, x, 100, seconds=2e-6)) == cap
        assert value(x) == 100


@pytest.mark.parametrize(
    "option",
    ["queues", "max_batch_jobs", "max_pending_jobs", "max_staged_bytes", "slow_job_seconds"],
)
@pytest.mark.parametrize("bad", [0, -1, "2", None, float("nan")])
def test_a_bad_option_is_refused_by_name(option, bad):
    with pytest.raises(gpuq.ArgumentError, match=option):
        gpuq.Scheduler(**{option: bad})


def test_a_slow_job_is_logged_once_by_name(rigged, caplog):
    with rigged(slow_job_seconds=0.01) as rig:
        x = counter()
        caplog.clear()
        rig.hold()
        job = rig.work(x, "tortoise")
        until(lambda: "tortoise" in caplog.text)
        with pytest.raises(TimeoutError):
            job.result(0.3)
        rig.open()
        job.result(PATIENCE)
        assert caplog.text.count("tortoise") == 1
        assert value(x) == 1


def test_short_batches_with_settled_estimates_are_timed_only_now_and_then():
    timer, timed = DeviceTimer(True, None, "compute 0", False), {}
    for kind, seconds, budget in (
        ("settled", 2e-4, 2e-4),
        ("new", 3e-5, 2e-4),
        ("long", 1e-3, 1e-3),
    ):
        timed[kind] = 0
        for number in range(70):
            batch = Batch(number)
            batch.charged, batch.budget = seconds, budget
            timer.start(batch, [])
            timed[kind] += batch.marks > 0
    assert timed == {"settled": 10, "new": 70, "long": 70}

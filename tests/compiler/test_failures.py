"""A failed check fails its job, and those that follow it, though they may have run by then."""

import json
import random

import numpy as np
import pytest
from support import open_scheduler
from support.common import read
from support.narrowings import with_small_waves
from support.oracle import kernel

import gpuq
from gpuq import lang


@gpuq.jit
def step(source, target, bad):
    i = lang.index()
    assert not (bad and i == 3), "as asked"
    target[i] = source[i] + 1


@gpuq.jit
def gather(indices, out):
    i = lang.index()
    out[i] = indices[indices[i]]


def outcome(job):
    try:
        job.result(30)
    except gpuq.GpuqError as error:
        return type(error)
    return None


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "x[0, 0] = x[1, i + 3]",
            "Index 3 is out of range for axis 1 of 'x', whose shape is (2, 3).",
        ),
        ("x[i - 3, 0] += 1", "Index -3 is out of range for axis 0"),
        ("x[0, np.uint32(x[0, 0] - 1)] = 1", "Index 4294967295 is"),
        ("x[0, np.int64(x[0, 0]) - 2**32] = 1", "Index -4294967296 is"),
        ("a = lang.local(4, 'i4'); a[i + 4000] = 1; x[0, 0] = a[0]", "of 'a', whose shape is (4,)"),
        ("x[0, 0] = (1, 2)[i + 2]", "a tuple of 2"),
        ("x[0, 0] = 5 // x[0, 9]", "Index 9 is"),
        ("x[0, 0] = 5 % x[0, 0]", "divided by zero"),
        ("x[0, 0] = 5 / i", "divided by zero"),
        ("x[0, 0] = (i + 2**30) * 2", "overflowed"),
        ("x[0, 0] = -(i - 2**30 - 2**30)", "overflowed"),
        ("x[0, 0] = (i + 2) ** (i + 31)", "overflowed"),
        ("x[0, 0] = 1 << i + 31", "overflowed"),
        ("x[0, 0] = math.lcm(x[0, 0] + 99991, 100000)", "overflowed"),
        ("x[0, 0] = 1 << i - 1", "negative"),
        ("x[0, 0] = int(math.nan * i)", "NaN"),
        ("x[0, 0] = np.uint32(i - 1)", "-1 does not fit uint32"),
        ("x[0, 0] = 2 ** (i - 1)", "negative power"),
        ("for j in range(0, 3, i): pass", "step of a range is zero"),
        ("a, b = x[0]", "2 members"),
        ("assert i > 0, 'a {reason}'", "An assertion failed: a {reason}"),
        ("while x[0, i] == 0: i += 1", "Index 3 is"),
    ],
)
def test_it_says_what_and_where(gpu, body, words):
    x = np.zeros((2, 3), "i4")
    with pytest.raises(gpuq.KernelError) as caught:
        gpuq.dispatch(kernel(body), x, threads=1).result()
    assert words in str(caught.value)
    assert f", line 3, in k\n    {body}\nThat was for lang.index() == 0." in str(caught.value)
    assert not x.any()


def test_an_empty_array_has_no_element(gpu):
    x, last = np.arange(4, dtype="i4"), kernel("x[0] = x[len(other) - 1]", "x, other")
    gpuq.dispatch(last, x, np.zeros(0), threads=1).result()
    assert x[0] == 3
    with pytest.raises(gpuq.KernelError, match=r"shape is \(3, 0\)"):
        gpuq.dispatch(kernel("x[0, 0] = 1"), gpuq.zeros((3, 0)), threads=1).result()


@pytest.mark.parametrize(
    ("body", "local_size"),
    [
        ("k = 0\nwhile x[k] != 7: k += 1", 8),
        ("while x[i] != 7: i += 1", 8),
        ("k = 0\nwhile x[k] != 7:\n    k += 1\n    lang.barrier()", 8),
        (
            (
                "k = v = 0\nwhile v != 7:\n    k += 1\n    for j in range(2): v = x[k + j]\n"
                "lang.barrier()"
            ),
            8,
        ),
        ("for j in range(x[1]):\n    for k in range(x[0], x[1]): x[0] += x[k]", None),
    ],
)
def test_a_loop_that_counts_on_the_error_ends(device, body, local_size):
    x = np.array([0, 2**31 - 1], "i4")
    job = gpuq.dispatch(kernel(body, local_size=local_size), x, threads=8)
    assert outcome(job) is gpuq.KernelError


def test_a_failed_check_skips_no_barrier(device):
    body = """
        a = lang.shared(64, 'i4')
        n = 0
        while n < 3:
            a[i * 9999] = x[i * 7]
            lang.barrier()
            n += 1
        x[0] = a[0]
    """
    with pytest.raises(gpuq.KernelError, match="out of range"):
        gpuq.dispatch(kernel(body, local_size=64), np.zeros(4, "i4"), threads=64).result(30)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("update", ["=", "+=", "*="])
def test_a_failed_store_reaches_nothing_outside_its_view(device, dtype, update):
    x = gpuq.asarray(np.ones(80, dtype))
    job = gpuq.dispatch(kernel(f"x[i - 40] {update} 7"), x[35:42], threads=80)
    assert outcome(job) is gpuq.KernelError
    assert (read(x[:35]) == 1).all() and (read(x[42:]) == 1).all()
    assert outcome(gpuq.download(x[35:36])) is gpuq.DependencyError


def test_unchecked_it_still_reaches_no_other_buffer(device):
    buffers = [gpuq.zeros(64, "f4") for _ in range(9)]
    body = """
        a = lang.shared(4, 'f4')
        a[i * 999] = 1
        x[i * 3 - 2000] = a[-i]
        x[i + 64] *= 2
        assert False
    """
    gpuq.dispatch(kernel(body, checked=False, local_size=64), buffers.pop(4), threads=2048).result(
        30
    )
    assert not any(read(each).any() for each in buffers)


@pytest.mark.parametrize("options", [{}, {"timing": True}, {"max_batch_jobs": 2}], ids=str)
@pytest.mark.parametrize("recorded", [False, True])
def test_followers_fare_as_if_each_job_had_been_awaited(options, recorded):
    """Random programs, queued at once, against a model that runs them one at a time."""
    with open_scheduler(2, **options):
        for seed in range(25):
            rng, model = random.Random(seed), [0] * 5
            buffers = [gpuq.zeros(8, "i4") for _ in model]
            calls = [
                (
                    rng.choice(["step"] * 4 + ["copy", "fill"]),
                    *rng.sample(range(5), 2),
                    rng.random() < 0.15,
                    int(rng.random() < 0.1),
                )
                for _ in range(12)
            ]

            def call(kind, a, b, bad, device, buffers=buffers):
                if kind == "step":
                    return gpuq.dispatch(
                        step, buffers[a], buffers[b], bad, threads=8, device=device
                    )
                return (
                    gpuq.copy(buffers[a], out=buffers[b])
                    if kind == "copy"
                    else gpuq.fill(buffers[b], 0)
                )

            def expect(kind, a, b, bad, _, model=model):
                error = (
                    gpuq.DependencyError
                    if kind != "fill" and model[a] is None
                    else gpuq.KernelError
                    if kind == "step" and bad
                    else None
                )
                if error or (kind == "step" and model[b] is None):  # only a copy or a fill mends
                    model[b] = None
                else:
                    model[b] = 0 if kind == "fill" else model[a] + (kind == "step")
                return error

            if recorded:
                with gpuq.record() as graph:
                    for each in calls:
                        call(*each)
                jobs = [graph.replay() for _ in range(3)]
                expected = [any([expect(*each) for each in calls]) for _ in jobs]  # noqa: C419
            else:
                jobs, expected = [call(*each) for each in calls], [expect(*each) for each in calls]
            downloads = [gpuq.download(each) for each in buffers]
            seen = [outcome(job) for job in jobs]
            assert ([*map(bool, seen)] if recorded else seen) == expected, seed
            assert [None if outcome(job) else job.result()[3] for job in downloads] == model, seed


def test_what_follows_by_name_fails_too_and_prints_nothing(gpu, capsys):
    a, b, c = (gpuq.zeros(8, "i4") for _ in range(3))
    talk = kernel("print(x[i])")
    talk.prepare(c, threads=1).result()
    step.prepare(a, b, True, threads=8).result()
    failed = gpuq.dispatch(step, a, b, True, threads=8)
    jobs = [gpuq.dispatch(talk, c, threads=1, after=failed), gpuq.dispatch(talk, b, threads=1)]
    with pytest.raises(gpuq.DependencyError, match="as asked") as caught:
        jobs[1].result()
    assert isinstance(caught.value.__cause__, gpuq.KernelError)
    assert [outcome(failed), outcome(jobs[0])] == [gpuq.KernelError, gpuq.DependencyError]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("size", [8, 100_000])
def test_an_array_is_left_as_it_was(gpu, size):
    x, out = np.ones(size, "i4"), np.zeros(size, "i4")
    assert outcome(gpuq.dispatch(step, x, out, True, threads=size)) is gpuq.KernelError
    assert not out.any()


@pytest.mark.parametrize("by", ["buffer", "shape"])
def test_each_replay_in_flight_answers_for_itself(gpu, by):
    @gpuq.recorded(by=by)
    def twice(indices, out):
        middle = gpuq.empty_like(out)
        for _ in range(3):
            gpuq.dispatch(gather, indices, middle, threads=4)
            gpuq.dispatch(gather, middle, out, threads=4)

    indices, out, jobs = gpuq.zeros(4, "i4"), gpuq.zeros(4, "i4"), []
    pattern = [n % 7 in (3, 4) for n in range(60)]
    for bad in pattern:
        gpuq.fill(indices, 9 if bad else 1)
        gpuq.fill(out, 0)
        jobs.append((twice(indices, out), gpuq.download(out)))
    assert [outcome(job) for job, _ in jobs] == [
        gpuq.KernelError if bad else None for bad in pattern
    ]
    assert [outcome(job) is not None for _, job in jobs] == pattern


def test_a_failure_meets_work_that_goes_in_parts():
    """Sliced dispatches and replays have had their turn, but have not yet been sent."""
    n = 1 << 17
    with open_scheduler(narrow=with_small_waves, slice_seconds=1e-6):
        a, b, c, d = (gpuq.zeros(n, "i4") for _ in range(4))
        for bad in False, True, False:
            with gpuq.record() as graph:
                gpuq.dispatch(step, a, b, bad, threads=n)
                gpuq.dispatch(step, a, d, False, threads=n)
                gpuq.dispatch(step, b, c, False, threads=n)
            for _ in range(2):
                gpuq.fill(b, 0), gpuq.fill(c, 0)
                assert outcome(graph.replay()) is (gpuq.KernelError if bad else None)
                assert outcome(gpuq.download(c)) is (gpuq.DependencyError if bad else None)
                assert (read(d) == 1).all()
            first, second = (
                gpuq.dispatch(step, a, b, bad, threads=8),
                gpuq.dispatch(step, b, c, False, threads=n),
            )
            assert [bool(outcome(first)), bool(outcome(second))] == [bad, bad]


async def test_a_scope_and_the_log_are_told(tmp_path):
    async with open_scheduler(log=tmp_path / "log"):
        a, b = gpuq.zeros(8, "i4"), gpuq.zeros(8, "i4")

        async def request():
            async with gpuq.scope("request"):
                gpuq.dispatch(step, a, b, True, threads=8)
                gpuq.dispatch(step, b, a, False, threads=8)

        with pytest.raises(gpuq.KernelError, match="request/step: An assertion failed"):
            await request()
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    errors = [each["error"].partition(":")[0] for each in events if each.get("kind") == "dispatch"]
    assert errors == ["KernelError", "DependencyError"]

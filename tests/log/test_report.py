import functools
import random

import numpy as np
import pytest
from log.events import event, failed, span, waits

near = functools.partial(pytest.approx, abs=1)  # Unix seconds hold a quarter of a microsecond


def test_time_per_kernel(report):
    times = {"a": np.random.default_rng(0).integers(1, 999, 200).tolist(), "b": [7], "c": [1, 3]}
    pairs = [(name, time) for name in times for time in times[name]]
    random.Random(0).shuffle(pairs)
    events = [event(job, length=time, name=name) for job, (name, time) in enumerate(pairs)]
    found = report([*events, event(900, name="a", kind="upload"), failed(901, "E: x", name="a")])
    assert [kernel.pop("name") for kernel in found["kernels"]] == ["a", "b", "c"]
    for kernel, own in zip(found["kernels"], times.values(), strict=True):
        p50, p99 = np.percentile(own, [50, 99])
        expected = {"count": len(own), "total_us": sum(own), "p50_us": p50, "p99_us": p99}
        assert kernel == pytest.approx(expected)
    assert {kind["kind"]: kind["count"] for kind in found["kinds"]} == {
        "dispatch": 203,
        "upload": 1,
    }


def test_use_counts_overlaps_once_and_leaves_out_the_time_between_runs(report):
    day = 86_400e6
    found = report(
        [
            event(1, 0, 400),
            event(2, 100, 100),
            event(3, 300, 300, queue="upload", kind="upload"),
            event(4, 0, 1000, queue="host", kind="pipeline", gpu_us=None),
            event(5, 500, 100, device=1),
            event(1, day + 800, 200, queued=day, run="b2"),
        ]
    )
    first, second = found["devices"]
    assert (found["runs"], found["span_us"]) == (2, near(2000))
    assert (first["jobs"], first["busy_us"]) == (5, near(800))
    assert (first["use"], second["use"]) == pytest.approx((0.4, 0.1), abs=0.001)
    busy = {queue["queue"]: queue["busy_us"] for queue in first["queues"]}
    assert busy == near({"compute 0": 600, "upload": 300})


def test_batches_and_bytes(report):
    found = report(
        [
            *(event(job, batch=0, kind="upload", bytes=2**40) for job in range(3)),
            event(1, batch=0, run="b2", kind="a new kind", bytes=5),
            event(4, batch=None),
            failed(5, "E: x", kind="upload", bytes=1),
        ]
    )
    assert found["batches"] == pytest.approx(
        {"count": 2, "mean": 2, "p50": 2, "p99": 2.98, "max": 3}
    )
    assert found["bytes"] == {"upload": 3 * 2**40, "a new kind": 5}


def test_an_error_s_later_lines_are_indented(cli, report):
    report([failed(1, "KernelError: out of range\n  x[i] = 1\x1b")])
    assert (
        "  error: KernelError: out of range\n      x[i] = 1\\x1b\n" in cli("report log.jsonl").out
    )


def test_failures_are_grouped_by_cause(cli, report):
    root = "ShaderError: refused"
    found = report(
        [
            failed(1, root),
            *(failed(job, f"DependencyError: job {job}", root) for job in (2, 3)),
            failed(4, "JobCancelledError: dropped", event="job.cancelled"),
        ]
    )
    assert [found[key] for key in ("done", "failed", "cancelled")] == [0, 3, 1]
    sorts = [(sort["job"], sort["count"], sort["cause"]) for sort in found["failures"]]
    assert sorts == [(1, 1, None), (2, 2, root), (4, 1, None)]
    assert f"2 jobs failed, first #2 inc\n  error: DependencyError: job 2\n  cause: {root}\n" in (
        cli("report log.jsonl").out
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_critical_path_is_the_longest_whatever_the_order(report, seed):
    rng = random.Random(seed)
    best, events = {}, []
    for job in rng.sample(range(100), 100):
        after, length = rng.sample(list(best), min(len(best), rng.randrange(4))), rng.random()
        time, path = max((best[other] for other in after), default=(0, []))
        best[job] = time + length, [*path, job]
        # The same ids in another run, and an id in none, must lead nowhere.
        events += [event(job, 0, length, after=[*after, 777]), event(job, 0, 0.9, run="b2")]
    rng.shuffle(events)
    found, (time, path) = report(events)["critical_path"], max(best.values())
    assert (found["run"], found["jobs"]) == ("a1", path)
    assert found["total_us"] == pytest.approx(time, abs=0.001)


def test_a_long_chain_backwards(report):
    found = report(event(job, job * 10, after=[job - 1]) for job in range(10_000, 0, -1))
    assert found["critical_path"]["jobs"] == list(range(1, 10_001))


def test_a_cycle_is_followed_once(report):
    found = report([event(1, after=[1, 2]), event(2, after=[1])])
    assert sorted(found["critical_path"]["jobs"]) == [1, 2]


def test_the_table(cli, report):
    waited = waits(dependency=1000, pipeline=2e6)
    slow = event(2, 2_001_000, 3000, queued=0, name="blur", after=[1], wait_us=waited)
    report([event(1, 0, 1000, kind="upload", name="upload", bytes=3 << 20), slow])
    status, out, err = cli("report log.jsonl")
    assert (status, err) == (0, "")
    assert {
        "2 jobs in 1 run, over 2.00 s: 2 done, 0 failed, 0 cancelled",
        "blur 1 3.00 ms 3.00 ms 3.00 ms",
        "device 0 2 4.00 ms 0.2%",
        "bytes moved: upload 3.0 MiB",
        "#2 blur 2.00 s 1.00 ms 0 2.00 s 0 3.00 ms",
        "critical path: 2 jobs, running for 4.00 ms of 2.00 s",
        "1 -> 2",
    } <= {" ".join(line.split()) for line in out.split("\n")}


def test_a_long_table_says_what_it_leaves_out(cli, report):
    assert len(report(event(job, name=f"k{job}") for job in range(25))["kernels"]) == 25
    assert "... and 5 more" in cli("report log.jsonl").out


def test_the_slowest_jobs_name_their_requests(cli, report):
    events = [event(job, 0, 10 * job, request_id=f"r{job}\x1b") for job in range(1, 9)]
    slowest = report([*events, event(9, 0, 500, kind="synchronize")])["slowest"]
    assert [(job["job"], job["bound"]) for job in slowest] == [
        (job, {"request_id": f"r{job}\x1b"}) for job in (8, 7, 6, 5, 4)
    ]
    assert (
        "#8: it was slow to run (7 more jobs alike); request_id=r8\\x1b\n"
        in cli("report log.jsonl").out
    )


def test_the_slowest_jobs_shown_have_distinct_causes(cli, report):
    build = event(1, 0, 9000, name="build", kind="pipeline", queue="host", gpu_us=None, batch=None)
    events = [
        build,
        event(2, 9000, queued=0, name="first", after=[1], wait_us=waits(pipeline=9000)),
    ]
    for job in range(3, 9):  # each has a name of its own, and follows the last
        waited = waits(dependency=9000 + job * 10)
        fields = {"name": f"k{job}", "after": [job - 1], "wait_us": waited}
        events.append(event(job, 9000 + job * 10, queued=0, **fields))
    events += [event(job, 20_000 + job, queued=15_000, name=f"q{job}") for job in range(10, 16)]
    events += [event(20, 30_000, 700, name="heavy"), event(21, 31_000, 600, name="heavy")]
    found = report([*events, span(30, 0, 99_000)])
    assert [
        (job["job"], job["count"], job["cause"]["name"], job["cause"]["phase"])
        for job in found["slowest_by_cause"]
    ] == [(8, 8, "build", "running"), (15, 6, "q15", "turn"), (20, 2, "heavy", "running")]
    assert [job["job"] for job in found["slowest"]] == [8, 7, 6, 5, 4]
    out = cli("report log.jsonl").out
    assert "#8: #1 build was slow to run (7 more jobs alike)\n" in out and "#7" not in out


def test_a_long_chain_is_not_blamed_on_its_first_job(report):
    done = {"batch": 1, "done_at": event(0, 1000, 0)["done_at"]}
    found = report(
        event(job, at, queued=0, after=[job - 1], wait_us=waits(dependency=at), **done)
        for job, at in enumerate(range(0, 1000, 10), 1)
    )
    causes = [job["cause"] for job in found["slowest_by_cause"]]
    assert [(cause["phase"], cause["job"]) for cause in causes] == [("batch", 1), ("chain", 1)]


def test_bound_values_are_found_anywhere_in_a_long_log(report):
    rows = (4095, 4096, 8191)
    found = report(event(job, 0, job if job in rows else 1, at=job) for job in range(8192))
    assert [job["bound"] for job in found["slowest"][:3]] == [{"at": f"{n}"} for n in rows[::-1]]


def test_tenants(cli, report):
    assert report([event(1, tenant="the application's")])["tenants"] == []
    assert "GPU time" not in cli("report log.jsonl").out
    found = report(
        [
            event(1, 100, 50, queued=0, gpuq_tenant="a"),
            event(2, 300, 50, queued=0, gpuq_tenant="a"),
            event(3, 400, 275, gpuq_tenant="b"),
            failed(4, "E: x", gpuq_tenant="b"),
            span(5, 0, 9000, gpuq_tenant="b"),
            event(6, 700, 25),
        ]
    )
    keys = ("tenant", "jobs", "failed", "gpu_us", "wait_p50_us")
    assert [tuple(tenant[key] for key in keys) for tenant in found["tenants"]] == [
        ("b", 2, 1, 275, 0),
        ("a", 2, 0, 100, 200),
        (None, 1, 0, 25, 0),
    ]
    assert (found["slowest"][0]["tenant"], found["slowest"][0]["bound"]) == ("a", {})
    shown = {" ".join(line.split()) for line in cli("report log.jsonl").out.split("\n")}
    assert "a 2 0 0 100.0 us 25.0% 200.0 us 298.0 us" in shown


def test_a_span_is_no_job_of_a_device(report):
    found = report([span(1, 0, 900), event(2, 900, 100, device=1)])
    assert [(each["device"], each["jobs"]) for each in found["devices"]] == [(1, 1)]
    assert [(each["name"], each["total_us"]) for each in found["spans"]] == [("decode", near(900))]
    assert found["critical_path"]["jobs"] == [2]

"""Several logs read as one, and the logs of a cluster's workers."""

import json

import pytest
from log.events import event, failed, lines


@pytest.fixture
def logs(path):
    """Two workers at the same time, whose jobs, streams and devices have the same numbers."""
    for name, run, length in ("b", "r1", 60), ("a", "r2", 30):
        mark = {"gpuq_worker": name, "run": run}
        jobs = [event(1, 0, length, **mark), event(2, 90, 10, after=[1], **mark)]
        path.with_name(name).write_text(lines([*jobs, failed(3, f"Boom: {name}", **mark)]))
    return "b a"


def sections(cli, path, logs):
    assert cli(f"trace {logs} -o out.json").status == 0
    events = json.loads(path.with_name("out.json").read_text())["traceEvents"]
    return [each["args"]["name"] for each in events if each["name"] == "process_name"]


def test_each_worker_has_its_own_devices_and_jobs(cli, logs):
    report = json.loads(cli(f"report {logs} --json").out)
    assert (report["jobs"], report["runs"], report["skipped"]) == (6, 2, {})
    assert report["span_us"] == pytest.approx(100, abs=1)
    assert [(each["worker"], each["device"], each["use"]) for each in report["devices"]] == [
        ("a", 0, pytest.approx(0.4, abs=0.01)),
        ("b", 0, pytest.approx(0.7, abs=0.01)),
    ]
    path = report["critical_path"]
    assert (path["worker"], path["jobs"], path["total_us"]) == ("b", [1, 2], 70)
    assert [each["worker"] for each in report["failures"]] == ["b", "a"]
    assert "worker a: device 0" in cli(f"report {logs}").out


def test_the_timeline_has_sections_for_each_worker(cli, path, logs):
    path.write_text(lines([event(1, gpuq_worker="b", run="r3"), event(1, run="r4")]))
    assert sections(cli, path, f"{logs} log.jsonl") == [
        f"{heading}: {part}"
        for heading in ("run r4", "worker a", "worker b, run r1", "worker b, run r3")
        for part in ("device 0", "streams")
    ]
    assert cli(f"trace {logs} -o out.html").out == "6 jobs drawn in out.html\n"
    cli("trace a out.json -o out.json").refused("it is the log")


def test_a_key_named_worker_is_still_the_applications(cli, path, report):
    summary = report([event(1, worker=7), event(2, worker="x")])
    assert [each["bound"] for each in summary["slowest"]] == [{"worker": "7"}, {"worker": "x"}]
    assert sections(cli, path, "log.jsonl") == ["device 0", "streams"]


def test_skipped_lines_name_their_file(cli, path, logs):
    path.write_text("")
    status, out, err = cli(f"report log.jsonl {logs} a --json")
    assert (status, json.loads(out)["jobs"]) == (0, 6)
    assert "3 repeating a job (first at line 1 of 'a')" in err
    cli("report log.jsonl log.jsonl").refused("is empty")
    cli("report a absent").refused("absent")

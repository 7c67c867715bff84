"""A log that the first release wrote opens whole. Never write that file anew."""

import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _released(path):
    shutil.copy(Path(__file__).with_name("schema1.jsonl"), path)


def test_the_report_says_what_that_release_said(report):
    got = report()
    assert [got[key] for key in ("jobs", "done", "failed", "cancelled")] == [12, 10, 1, 1]
    assert got["skipped"] == {}
    assert got["span_us"] == 68913.937
    assert [(each["name"], each["total_us"]) for each in got["kernels"]] == [("double", 33445.282)]
    assert [(each["device"], each["jobs"]) for each in got["devices"]] == [(0, 7), (1, 5)]
    assert got["bytes"] == {"upload": 256, "move": 256, "download": 256}
    assert got["critical_path"]["jobs"] == [3, 2, 5, 7]
    assert got["slowest"][0]["bound"] == {"worker": "3", "request_id": "a41f", "bound_name": "x"}


def test_the_trace_has_every_job(cli, path):
    status, _, err = cli("trace log.jsonl -o trace.json")
    assert (status, err) == (0, "")
    events = json.loads(path.with_name("trace.json").read_text())["traceEvents"]
    assert {each.get("args", {}).get("job") for each in events} - {None} == set(range(1, 13))

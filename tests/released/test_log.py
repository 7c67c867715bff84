"""A log that the first release wrote opens whole."""

import json
import shutil

import pytest
from released.release import FROZEN


@pytest.fixture(autouse=True)
def _released(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FROZEN / "schema1.jsonl", "log.jsonl")


def test_the_report_says_what_that_release_said(cli):
    status, out, err = cli("report log.jsonl --json")
    assert status == 0, err
    got = json.loads(out)
    assert [got[key] for key in ("jobs", "done", "failed", "cancelled")] == [12, 10, 1, 1]
    assert got["skipped"] == {}
    assert got["span_us"] == 68913.937
    assert [(each["name"], each["total_us"]) for each in got["kernels"]] == [("double", 33445.282)]
    assert [(each["device"], each["jobs"]) for each in got["devices"]] == [(0, 7), (1, 5)]
    assert got["bytes"] == {"upload": 256, "move": 256, "download": 256}
    assert got["critical_path"]["jobs"] == [3, 2, 5, 7]
    assert got["slowest"][0]["bound"] == {"worker": "3", "request_id": "a41f", "bound_name": "x"}


def test_the_trace_has_every_job(cli, tmp_path):
    status, _, err = cli("trace log.jsonl -o trace.json")
    assert (status, err) == (0, "")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {each.get("args", {}).get("job") for each in events} - {None} == set(range(1, 13))

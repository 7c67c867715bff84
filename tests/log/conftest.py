import json

import pytest
from log.events import lines


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A log's place, in the working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "log.jsonl"


@pytest.fixture
def report(cli, path):
    """Gives the JSON report on some events, or else on the log as it is."""

    def run(events=None):
        if events is not None:
            path.write_text(lines(events))
        status, out, err = cli("report log.jsonl --json")
        assert status == 0, err
        return json.loads(out)

    return run

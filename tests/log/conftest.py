import json

import pytest
from log.browser import Page, launch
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


@pytest.fixture(scope="session")
def browser():
    with launch() as browser:
        yield browser


@pytest.fixture
def open_page(browser, cli, path):
    """Opens the timeline of some events, or else of `logs` as they are."""

    def run(events=None, logs="log.jsonl", **screen):
        if events is not None:
            path.write_text(lines(events))
        status, _, err = cli(f"trace {logs} -o out.html")
        assert status == 0, err
        return Page(browser, path.with_name("out.html"), **screen)

    yield run
    # Errors, and any attempt to load something, would show here.
    assert browser.get_log("browser") == []

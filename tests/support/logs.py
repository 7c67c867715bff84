"""A job log that is read back, and checked."""

import contextlib
import json
import time

import pytest

from gpuq.log.schema import KEYS, WAITS
from support import open_scheduler

ROUNDING = 3  # microseconds


class Log:
    """The events of a `with log.open():` block, checked against the rules that hold for all."""

    def __init__(self, path):
        self.path, self.events = path, {}

    @contextlib.contextmanager
    def open(self, count=1, **options):
        began = time.time()
        with open_scheduler(count, log=self.path, **options) as scheduler:
            yield scheduler
        for line in self.path.read_text("ascii").splitlines():
            event = json.loads(line, parse_constant=pytest.fail)
            assert self.events.setdefault(event["job"], event) is event
            check(event, began - 0.01, time.time() + 0.01, count)

    def __getitem__(self, job):
        return self.events[job.id]

    def steps(self, replay):
        return [self.events[job] for job in self[replay]["after"]]

    def of(self, kind):
        return [event for event in self.events.values() if event["kind"] == kind]


def check(event, began, ended, devices):
    assert event.keys() >= KEYS and event["schema"] == 1
    assert (event["error"] is None) == (event["event"] == "job.done")
    assert event["job"] not in event["after"]
    times = [event[key] for key in ("queued_at", "submitted_at", "started_at", "done_at")]
    times = [began, *filter(None, times), ended]
    assert times == sorted(times), event
    waits = event["wait_us"]
    assert tuple(waits) == WAITS and min(waits.values()) >= 0
    waited = ((event["started_at"] or event["done_at"]) - event["queued_at"]) * 1e6
    assert sum(waits.values()) == pytest.approx(waited, abs=ROUNDING), event
    if event["started_at"] is None:
        assert event["submitted_at"] is event["gpu_us"] is event["batch"] is None
        return
    assert (event["gpu_us"] is None) == (event["queue"] == "host"), event
    elapsed = (event["done_at"] - event["started_at"]) * 1e6
    side_by_side = devices if "gpuq_steps" in event else 1
    assert 0 <= (event["gpu_us"] or 0) <= side_by_side * elapsed + ROUNDING, event

"""`gpuq trace`, and its output for Perfetto."""

import itertools
import json
import random
from collections import defaultdict

import pytest
from log.events import HOSTILE, event, failed, lines, shared_replay, span


class Trace:
    """Slices by track, and arrows bound to slices by the rules of the Trace Event Format."""

    def __init__(self, text):
        events = json.loads(text, parse_constant=pytest.fail)["traceEvents"]
        names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["ph"] == "M"}
        self.tracks, ends = defaultdict(list), defaultdict(dict)
        for e in events:
            if e["ph"] != "M":
                track = self.tracks[names[e["pid"], None], names[e["pid"], e["tid"]]]
            if e["ph"] == "X":
                track.append(e)
            elif e["ph"] in "sf":
                (within,) = [s for s in track if s["ts"] < e["ts"] < s["ts"] + s["dur"]]
                ends[e["id"]][e["ph"]] = within["args"]["job"]
        self.arrows = sorted((pair["s"], pair["f"]) for pair in ends.values())

    def jobs(self):
        return {name: [s["args"]["job"] for s in track] for name, track in self.tracks.items()}


@pytest.fixture
def trace(cli, path):
    def run(events):
        path.write_text(lines(events))
        assert cli("trace log.jsonl -o out.json").status == 0
        return Trace(path.with_name("out.json").read_text("ascii"))

    return run


def test_a_track_for_each_queue_and_stream_with_arrows(trace):
    found = trace(
        [
            event(3, 200, 50, after=[1, 2, 99], request_id="r7"),
            event(1, 0, 100, queue="upload"),
            event(2, 0, 100, device=1, stream=2),
        ]
    )
    assert found.jobs() == {
        ("device 0", "compute 0"): [3],
        ("device 0", "upload"): [1],
        ("device 1", "compute 0"): [2],
        ("streams", "stream 1"): [1, 3],
        ("streams", "stream 2"): [2],
    }
    assert found.arrows == [(1, 3), (2, 3)]
    (last,) = found.tracks["device 0", "compute 0"]
    assert (last["ts"], last["dur"]) == (pytest.approx(200, abs=0.5), 50)
    assert (last["args"]["request_id"], last["args"]["after"]) == ("r7", [1, 2, 99])


def test_slices_of_a_thread_never_overlap(trace):
    rng = random.Random(0)
    events = [
        event(job, rng.uniform(0, 300), rng.choice([0, 0.3, 2, 40]), after=[job - 1])
        for job in range(1, 200)
    ]
    found = trace([*events, failed(200, "E: x", after=[199])])
    assert found.arrows == list(itertools.pairwise(range(1, 201)))
    assert sum(map(len, found.tracks.values())) == 2 * 200
    for track in found.tracks.values():
        assert all(a["ts"] + a["dur"] < b["ts"] + 1e-6 for a, b in itertools.pairwise(track))


def test_spans_are_host_work_with_the_outer_above(trace):
    inner, outer, other = span(1, 0, 50), span(2, 0, 100, "request"), span(3, 70, 60, stream=2)
    assert trace([inner, outer, other, event(4, 110)]).jobs() == {
        ("device 0", "compute 0"): [4],
        ("host work", "spans"): [2],
        ("host work", "spans (2)"): [1, 3],
        ("streams", "stream 1"): [2],
        ("streams", "stream 1 (2)"): [1],
        ("streams", "stream 1 (3)"): [4],
        ("streams", "stream 2"): [3],
    }


def test_a_slice_has_the_optional_keys_as_the_log_does(trace):
    keys = {"gpuq_tenant": "a", "gpuq_steps": 100, "gpuq_sample": 0.25, "gpuq_worker": "w"}
    found = trace([event(1, kind="replay", **keys)])
    (only,) = found.tracks["worker w: device 0", "compute 0"]
    assert keys.items() <= only["args"].items()


def test_rounded_times_open_no_second_lane(trace):
    assert len(trace(event(job, round(job * 2.5), 2.5) for job in range(100)).tracks) == 2


def test_runs_keep_their_overlap_and_lose_their_gaps(trace):
    runs = {"a1": 0, "b2": 500, "c3": 86_400e6}
    found = trace(event(1, start, 1000, run=run) for run, start in runs.items())
    starts = [found.tracks[f"run {run}: device 0", "compute 0"][0]["ts"] for run in runs]
    assert starts[:2] == pytest.approx([0, 500], abs=1) and 1500 < starts[2] < 1600


def test_names_and_values_stay_text(trace):
    found = trace([event(1, name=HOSTILE, loss=float("nan"), tags=[HOSTILE[:9], 2**70])])
    (only,) = found.tracks["streams", "stream 1"]
    assert only["name"] == HOSTILE
    assert (only["args"]["loss"], only["args"]["tags"]) == ("NaN", f'["</script>", {2**70}]')


@pytest.mark.parametrize(
    ("name", "words"),
    [("out.png", ".html"), ("no/out.html", "folder does not exist"), ("link.json", "is the log")],
)
def test_a_bad_output_is_refused(cli, path, name, words):
    path.write_text(text := lines([event(1)]))
    path.with_name("link.json").symlink_to(path)
    cli(f"trace log.jsonl -o {name}").refused(name, words)
    assert path.read_text() == text


def test_a_replay_has_a_slice_on_each_of_its_devices(cli, path):
    path.write_text(lines([shared_replay()]))
    assert cli("trace log.jsonl -o out.json").status == 0
    events = json.loads(path.with_name("out.json").read_text())["traceEvents"]
    slices = {(each["args"]["device"], round(each["dur"])) for each in events if each["ph"] == "X"}
    assert slices == {(0, 100), (1, 800)}

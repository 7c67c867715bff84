"""Logs as they are found: damaged, converted, and mixed with other things."""

import codecs
import gzip
import json
import lzma
import subprocess
import sys

import pytest
import structlog
from log.events import HOSTILE, event, lines

from gpuq.log import schema
from gpuq.log.event import Event, WaitTimes

THREE = [event(1, 0), event(2, 10, after=[1]), event(3, 20, after=[2])]
TEXT = lines(THREE)


def test_it_knows_every_key_of_the_format():
    assert set(Event.__struct_encode_fields__) == schema.RESERVED
    assert set(THREE[0]) == schema.KEYS
    assert WaitTimes.__struct_fields__ == schema.WAITS


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        b"".join(lines([one]).encode("utf-8-sig") for one in THREE),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.rstrip().encode(),
        lines(
            {**one, "level": "info", "loss": float("nan"), "\ud800": 1} for one in THREE
        ).encode(),
        lines({k: v for k, v in one.items() if v is not None} for one in THREE).encode(),
    ],
    ids=["crlf", "bom", "joined boms", "utf-16", "no last newline", "extra keys", "no nulls"],
)
def test_another_spelling_reads_the_same(report, path, content):
    expected = report(THREE)
    path.write_bytes(content)
    found = report()
    for job in *found["slowest"], *found["slowest_by_cause"]:
        job["bound"].clear()
    assert found == expected
    assert expected["skipped"] == {}


@pytest.mark.parametrize(
    "carry",
    [
        lambda one: f"\x1b[36mapi-1  |\x1b[0m {json.dumps(one)}\n",
        lambda one: f"Jan  1 00:00:00 box app[7]: {json.dumps(one)} (more)\n",
        lambda one: lines([{"log": lines([one]), "stream": "stdout"}]),
        lambda one: lines([{"MESSAGE": f"INFO:gpuq:{json.dumps(one)}"}]),
        lambda one: lines([{"severity": "INFO", "jsonPayload": one}]),
        lambda one: lines([[one]]),
        lambda one: lines([one | {"batch": float(one["batch"]), "gpuq_sample": None}]),
        json.dumps,
    ],
    ids=["compose", "syslog", "docker", "journald", "nested", "array", "pandas", "one line"],
)
def test_events_are_read_whole_however_they_are_carried(report, path, carry):
    events = [one | {"request_id": HOSTILE} for one in THREE]
    expected = report(events)
    path.write_text("".join(map(carry, events)))
    assert report() == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "\n".join(structlog.dev.ConsoleRenderer()(None, "", {**e}) for e in THREE),
            "JSONRenderer",
        ),
        ("\n".join(structlog.processors.LogfmtRenderer()(None, "", e) for e in THREE), "JSONRend"),
        ("\n".join(map(repr, THREE)), "JSONRenderer"),
        ("\n".join(json.dumps(one, indent=2) for one in THREE), "jq -c"),
        (lzma.compress(TEXT.encode()), "compressed"),
        (lines(one | {"queued_at": 1.7e12} for one in THREE), "queued_at"),
        (TEXT.replace('"event"', '"message"'), "missing required field `event`"),
    ],
    ids=["console", "logfmt", "repr", "indented", "xz", "milliseconds", "renamed"],
)
def test_a_form_that_cannot_be_read_is_named(cli, path, content, words):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    cli("report log.jsonl").refused("no job events", words)
    path.with_name("good").write_text(TEXT)
    status, _, err = cli("report good log.jsonl")
    assert status == 0 and words in err and "'log.jsonl'" in err


def test_a_rotated_log_is_read_with_its_compressed_part(cli, report, path):
    expected = report(THREE)
    path.write_text(lines(THREE[2:]))
    path.with_name("log.1.gz").write_bytes(gzip.compress(lines(THREE[:2]).encode()))
    assert json.loads(cli("report log.1.gz log.jsonl --json").out) == expected


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda packed: packed[:-30], "ended before"),
        (lambda packed: packed[:10] + b"\xff" * 50, "decompressing"),
        (gzip.decompress, "Not a gzipped file"),
    ],
    ids=["cut", "corrupt", "plain"],
)
def test_a_bad_gz_is_refused(cli, path, spoil, words):
    path.with_name("log.gz").write_bytes(spoil(gzip.compress(TEXT.encode())))
    cli("report log.gz").refused("log.gz", words, "zcat")


def test_a_dash_is_standard_input(report, path):
    def run(line, **feed):
        command = [sys.executable, "-m", "gpuq", *line.split()]
        return subprocess.run(command, capture_output=True, text=True, check=False, **feed)

    assert json.loads(run("report - --json", input=TEXT).stdout) == report(THREE)
    assert run("trace - -o out.html", input=TEXT).stdout == "3 jobs drawn in out.html\n"
    path.with_name("packed").write_bytes(gzip.compress(TEXT.encode()))
    with path.with_name("packed").open() as file:
        assert json.loads(run("report - --json", stdin=file).stdout) == report(THREE)
    with path.rename("log.json").open() as file:
        assert "it is the log" in run("trace - -o log.json", stdin=file).stderr


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("", "blank"),
        (" \r", "blank"),
        ("Listening on port 8000", "damaged"),
        (TEXT[:90], "damaged"),
        (TEXT[200 : TEXT.index("\n")], "damaged"),
        ({"log": TEXT[: TEXT.index("error")]}, "damaged"),
        ("[" * 5000, "damaged"),
        ('{"a":' * 5000, "damaged"),
        ({"log": "Listening on port {8000}"}, "foreign"),
        ("[1, 2]", "foreign"),
        ({"event": "login", "schema": 7}, "foreign"),
        ({"event": "job.done", "job": "the application's own"}, "foreign"),
        ({"event": "job.done", "schema": 1}, "invalid"),
        (event(9, gpu_us="fast"), "invalid"),
        (event(9, gpu_us=float("nan")), "invalid"),
        (event(9, done_at=1e300), "invalid"),
        (event(9, after=[2**70]), "invalid"),
        (event(9, batch=1.5), "invalid"),
        (event(9, gpuq_sample=0), "invalid"),
        (THREE[0], "repeated"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_stray_line_is_skipped_and_named(cli, report, path, line, reason):
    expected = report(THREE)
    line = line if isinstance(line, str) else json.dumps(line)
    path.write_text(f"{lines(THREE[:1])}{line}\n{lines(THREE[1:])}{line}\n")
    assert report() == {**expected, "skipped": {reason: {"lines": 2, "first_line": 2}}}
    for command in "report log.jsonl", "trace log.jsonl -o out.html":
        status, _, err = cli(command)
        assert status == 0 and "Skipped lines: 2 " in err and "at line 2" in err


def test_a_run_appended_to_a_cut_line_loses_nothing(report, path):
    path.write_text(TEXT[:-20] + lines([event(1, run="b2")]))
    found = report()
    assert (found["jobs"], found["runs"]) == (3, 2)
    assert found["skipped"] == {"damaged": {"lines": 1, "first_line": 3}}


def test_bytes_that_are_not_text_spoil_no_job(report, path):
    path.write_bytes(TEXT.encode().replace(b"inc", b"in\xff", 1) + b"\xff\x00\xfe\n")
    found = report()
    assert {kernel["name"] for kernel in found["kernels"]} == {"inc", "in\ufffd"}
    assert found["skipped"] == {"damaged": {"lines": 1, "first_line": 4}}


@pytest.mark.parametrize("command", ["report log.jsonl", "trace log.jsonl -o out.json"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, ["Cannot read", "No such file"]),
        ("", ["is empty", "GPUQ_LOG"]),
        ('{"event": "login"}\n', ["no job events", "1 not from gpuq"]),
        (TEXT + '{"event": "job.paused", "schema": 2}', ["Line 4", "schema 2", "Upgrade"]),
        (lines([event(1, schema=2)]), ["schema 2", "schema 1"]),
        ("api | " + lines([event(1, schema=2)]), ["schema 2"]),
    ],
    ids=["missing", "empty", "foreign", "newer event", "newer", "newer, prefixed"],
)
def test_a_useless_log_is_refused(cli, path, command, content, words):
    if content is not None:
        path.write_text(content)
    cli(command).refused("log.jsonl", *words)
    assert not path.with_name("out.json").exists()


def test_names_stay_text(cli, report):
    events = [event(1, name=HOSTILE, kind="dispatch", queue=HOSTILE, run=HOSTILE)]
    events += [event(1, event="job.failed", kind=HOSTILE, bytes=1, error=HOSTILE, cause=HOSTILE)]
    found = report(events)
    assert found["kernels"][0]["name"] == found["failures"][0]["cause"] == HOSTILE
    for command in "report log.jsonl", "report log.jsonl --json":
        assert all(line.isprintable() for line in cli(command).out.split("\n"))
    assert "error: </script><b>x\"'\n    \\x1b[2J\\u202e" in cli("report log.jsonl").out

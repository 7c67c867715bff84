"""Logs as they are found: damaged, converted, and mixed with other things."""

import codecs
import json

import pytest
from log.events import HOSTILE, event, lines

from gpuq.log import reader, schema

THREE = [event(1, 0), event(2, 10, after=[1]), event(3, 20, after=[2])]
TEXT = lines(THREE)


def test_it_knows_every_key_of_the_format():
    assert set(reader.Event.__struct_encode_fields__) == schema.RESERVED
    assert set(THREE[0]) == schema.KEYS
    assert reader.WaitTimes.__struct_fields__ == schema.WAITS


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
    for job in found["slowest"]:
        job["bound"].clear()
    assert found == expected
    assert expected["skipped"] == {}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("", "blank"),
        (" \r", "blank"),
        ("Listening on port 8000", "damaged"),
        (TEXT[:90], "damaged"),
        ("[" * 5000, "damaged"),
        ("[1, 2]", "foreign"),
        ({"event": "login", "schema": 7}, "foreign"),
        ({"event": "job.done", "job": "the application's own"}, "foreign"),
        ({"event": "job.done", "schema": 1}, "invalid"),
        (event(9, gpu_us="fast"), "invalid"),
        (event(9, gpu_us=float("nan")), "invalid"),
        (event(9, done_at=1e300), "invalid"),
        (event(9, after=[2**70]), "invalid"),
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
    ],
    ids=["missing", "empty", "foreign", "newer event", "newer"],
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
    assert "error: </script><b>x\"'\\n\\x1b[2J\\u202e" in cli("report log.jsonl").out

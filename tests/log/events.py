"""Logs written to order, so that every figure in a report is known beforehand."""

import json

EPOCH = 1_700_000_000
HOSTILE = "</script><b>x\"'\n\x1b[2J\u202e<!--${data}\ud800"


def event(job, start=0, length=10, *, queued=None, **fields):
    """Times are microseconds after `EPOCH`. With no `start`, it never ran."""
    queued = start if queued is None else queued

    def at(us):
        return EPOCH + us / 1e6

    ran = start is not None
    waits = {"dependency": 0, "turn": start - queued if ran else 0, "pipeline": 0, "memory": 0}
    return {
        "event": "job.done",
        "schema": 1,
        "run": "a1",
        "job": job,
        "name": "inc",
        "kind": "dispatch",
        "device": 0,
        "stream": 1,
        "priority": "normal",
        "queue": "compute 0",
        "batch": job if ran else None,
        "after": [],
        "queued_at": at(queued),
        "submitted_at": at(start) if ran else None,
        "started_at": at(start) if ran else None,
        "done_at": at((start if ran else queued) + length),
        "gpu_us": length if ran else None,
        "bytes": 0,
        "wait_us": waits,
        "error": None,
        "cause": None,
        **fields,
    }


def failed(job, error, cause=None, **fields):
    return event(job, None, queued=0, **{"event": "job.failed", **fields}, error=error, cause=cause)


def lines(events):
    return "".join(json.dumps(fields) + "\n" for fields in events)


def span(job, start, length, name="decode", **fields):
    host = {"kind": "span", "queue": "host", "batch": None, "gpu_us": None}
    return event(job, start, length, name=name, **host, **fields)


def waits(**causes):
    return {"dependency": 0, "turn": 0, "pipeline": 0, "memory": 0, **causes}


def shared_replay(job=1):
    """Of its 1,000 microseconds it runs 100 on device 0, first and last, and 800 on device 1."""

    def part(device, start, end, length):
        times = {"started_at": EPOCH + start / 1e6, "ended_at": EPOCH + end / 1e6}
        return {"device": device, "queue": "compute 0", **times, "gpu_us": length}

    own = {"gpuq_steps": 3, "gpuq_parts": [part(1, 100, 900, 800), part(0, 0, 1000, 100)]}
    return event(job, 0, 1000, name="replay", kind="replay", gpu_us=900, request_id=7, **own)

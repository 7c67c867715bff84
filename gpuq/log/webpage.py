"""A log as one HTML file that needs nothing else. The page's own sources are in page/."""

from __future__ import annotations

import base64
import hashlib
import json
import string
from importlib import resources
from typing import Any, BinaryIO

import numpy as np

from gpuq.log.schema import WAITS
from gpuq.log.table import Table
from gpuq.log.timeline import lay_out

_SCRIPTS = ("model.js", "chart.js", "panel.js", "controls.js")  # each uses only earlier ones
# fmt: off
_COLUMNS = (
    "event", "run", "name", "kind", "priority", "queue", "error", "cause", "worker", "bound",
    "job", "device", "stream", "batch", "bytes", "queued_at", *WAITS,
)
# fmt: on


def write(table: Table, file: BinaryIO, title: str) -> None:
    script, style = "\n".join(map(_source, _SCRIPTS)), _source("style.css")
    data = json.dumps(_data(table, title), separators=(",", ":"), allow_nan=False)
    page = string.Template(_source("index.html")).substitute(
        # The page may run its own script and no other, and may load nothing.
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        script=script,
        style=style,
        # Only "<" can end a script element or change how it is parsed.
        data=data.replace("<", "\\u003c"),
    )
    file.write(page.encode())


def _data(table: Table, title: str) -> dict[str, Any]:
    jobs, timeline = table.jobs, lay_out(table)
    columns = {field: jobs[field] for field in _COLUMNS} | {
        "queued": timeline.queued,
        "start": timeline.start,
        "end": timeline.end,
        "done": timeline.done,
        "running": table.running_us().round(3),
        "ran": (~np.isnan(jobs["started_at"])).astype(int),
    }
    return {
        "title": title,
        "omissions": table.omissions,
        "causes": WAITS,
        "labels": table.labels,
        "bound": table.bound,
        "jobs": {field: column.tolist() for field, column in columns.items()},
        "afterAt": table.after_at.tolist(),
        "afterIds": table.after_ids.tolist(),
        "afterRows": table.after_rows.tolist(),
        "tracks": timeline.tracks,
    }


def _source(name: str) -> str:
    return resources.files("gpuq.log").joinpath("page").joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

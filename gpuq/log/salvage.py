"""Finds the job events in a line that is not simply one of them.

Whatever carries a log puts text around an event, wraps it in JSON of its own, or runs two lines
together. One search serves them all: every JSON object in the line, and every value inside those.
"""

from __future__ import annotations

import json
import re
from typing import Any

# How many broken objects a line's search steps over. With no bound, it takes quadratic time.
_RESTARTS = 8
_OUR_KEY = "wait_us"  # in every event, and hardly anywhere else
_decode_at = json.JSONDecoder().raw_decode

# What a line that cannot be read looks like, and what to tell its owner.
_ADVICE = {
    re.compile(f"{_OUR_KEY}(=|':|\x1b)"): (
        "Some events were rendered as text: end structlog's processors with JSONRenderer."
    ),
    re.compile(f'^"{_OUR_KEY}"'): (
        "Some events are spread over several lines: `jq -c` puts each on one."
    ),
    re.compile("\ufffd.{0,64}\0"): (
        "Some lines are not text: a compressed log must be in gzip's format, or be piped through "
        "a program such as xzcat."
    ),
}


class Salvage:
    """What one line holds."""

    def __init__(self, text: str) -> None:
        self.events: list[dict[str, Any]] = []  # as yet unchecked
        self.broken = False  # whether some object in it was cut short
        self._text = text
        self._scan(text)

    def is_json(self) -> bool:
        try:
            json.loads(self._text)
        except (ValueError, RecursionError):
            return False
        return True

    def advice(self) -> str | None:
        return next((words for sign, words in _ADVICE.items() if sign.search(self._text)), None)

    def _scan(self, text: str) -> None:
        at = restarts = 0
        while restarts <= _RESTARTS and (at := text.find("{", at)) >= 0:
            try:
                value, at = _decode_at(text, at)
                self._search(value)
            except (ValueError, RecursionError):
                self.broken = True
                at, restarts = at + 1, restarts + 1

    def _search(self, value: object) -> None:
        if isinstance(value, str) and _OUR_KEY in value:
            self._scan(value)
        elif isinstance(value, dict) and _is_ours(value):
            self.events.append(value)
        elif isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                self._search(inner)


def _is_ours(fields: dict[str, Any]) -> bool:
    """An application may have a "job.done" of its own, but hardly with a schema as well."""
    named = str(fields.get("event")).startswith("job.") or _OUR_KEY in fields
    return named and fields.get("schema") is not None

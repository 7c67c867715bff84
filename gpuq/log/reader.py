"""Finds the job events in log files, and keeps count of the lines that are something else."""

from __future__ import annotations

import codecs
import fileinput
import gzip
import io
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from gpuq._errors import ArgumentError
from gpuq.log.event import Event, convert
from gpuq.log.salvage import Salvage
from gpuq.log.schema import SCHEMA

STDIN = "-"
_GZIP_MAGIC = b"\x1f\x8b"

_REASONS = {
    "damaged": "cut short or not JSON",
    "foreign": "not from gpuq",
    "invalid": "with a missing or wrong field",
    "repeated": "repeating a job",
    "blank": "blank",
}


@dataclass
class Skipped:
    lines: int
    first_line: int
    file: str | None  # of that line, if several were read


class Reader:
    """Iterating gives each job's event, and its JSON text."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.path = paths[0]
        self.skipped: dict[str, Skipped] = {}
        self.advice: list[str] = []  # on the lines that were skipped, where the cause is known
        self._number = 0

    def __iter__(self) -> Iterator[tuple[Event, bytes]]:
        decode = msgspec.json.Decoder(Event).decode
        for path in self._paths:
            self.path, self._number = path, 0
            for line in self._lines():
                self._number += 1
                try:
                    event = decode(line)
                except (msgspec.DecodeError, ValueError, RecursionError):
                    yield from self._salvage(line)
                else:
                    yield event, line

    def skip(self, reason: str, advice: str | None = None) -> None:
        """Count the current line as left out."""
        file = self.path if len(self._paths) > 1 else None
        self.skipped.setdefault(reason, Skipped(0, self._number, file)).lines += 1
        if advice is not None and advice not in self.advice:
            self.advice.append(advice)

    def omissions(self) -> str:
        """What was skipped and why, or nothing."""
        parts = [
            f"{skipped.lines:,} {words} (first at line {skipped.first_line:,}"
            + (")" if skipped.file is None else f" of {skipped.file!r})")
            for reason, words in _REASONS.items()
            if (skipped := self.skipped.get(reason))
        ]
        return " ".join([f"Skipped lines: {'; '.join(parts)}.", *self.advice]) if parts else ""

    def _lines(self) -> Iterator[bytes]:
        try:
            with _open(self.path) as source, _unzipped(source) as file:
                # PowerShell's `>` writes UTF-16.
                if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    with io.TextIOWrapper(file, "utf-16", "replace") as text:
                        yield from map(str.encode, text)
                else:
                    yield from file
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or (
                f"{error}. Rename it if it is not compressed. If it is damaged, "
                "`zcat FILE | gpuq report -` reads what is left"
            )
            raise ArgumentError(f"Cannot read {self.path!r}: {reason}.") from None

    def _salvage(self, line: bytes) -> Iterator[tuple[Event, bytes]]:
        """The slow way, for all that the strict parser refuses."""
        text = line.decode("utf-8-sig", "replace").strip()
        found = Salvage(text)
        if not text:
            self.skip("blank")
        elif found.broken or not (found.events or found.is_json()):
            self.skip("damaged", found.advice())
        elif not found.events:
            self.skip("foreign")
        for fields in found.events:
            self._check_schema(fields["schema"])
            try:
                event = convert(fields)
            except (msgspec.ValidationError, ValueError) as error:
                first = "invalid" not in self.skipped
                self.skip("invalid", f"In the first such event: {error}." if first else None)
            else:
                yield event, json.dumps(fields).encode()

    def _check_schema(self, schema: object) -> None:
        if isinstance(schema, int | float) and schema > SCHEMA:
            raise ArgumentError(
                f"Line {self._number:,} of {self.path!r} has schema {schema}, but this gpuq reads "
                f"only up to schema {SCHEMA}. Upgrade gpuq to read it."
            )


def _open(path: str) -> Any:
    if path == STDIN:
        return open(0, "rb", closefd=False)
    return fileinput.hook_compressed(path, "rb")


def _unzipped(file: Any) -> Any:
    """By its first bytes, since a pipe has no name to tell by."""
    return gzip.open(file) if file.peek(2).startswith(_GZIP_MAGIC) else file

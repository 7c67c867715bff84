"""What a kernel tells the host of one run: a failed check, what it printed, a NaN that it wrote.

A report is some words of host memory, bound after the kernel's other buffers. The first two start
as zero, and stay so unless there is something to tell. Details follow them. Printed records are
written backwards from the end, each a printer's number and then its words.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

FAILURE, PRINTED, DETAILS = 0, 1, 2  # positions
NAN = 1 << 31  # a bit of the count of printed words
PRINT_REPORT_WORDS = 16 << 10
PRINT_WORDS = 15 << 10

Describe = Callable[[Sequence[int]], str]


class Printer(NamedTuple):
    length: int
    render: Callable[[Sequence[int]], tuple[Any, str]]
    """From its words to a key to sort by, and the text."""


class Findings(NamedTuple):
    failure: str | None
    printed: str
    wrote_nan: bool


class Reporter:
    """Reads the reports of one kernel. Checks and printers are numbered from 1."""

    def __init__(self, failures: list[Describe], printers: list[Printer], context: int) -> None:
        self.failures = failures
        self.printers = printers
        self.nbytes = 4 * (PRINT_REPORT_WORDS if printers else DETAILS + 2 + context)

    def read(self, words: Sequence[int], name: str) -> Findings:
        check, count = words[FAILURE], words[PRINTED] & NAN - 1
        failure = f"{name}: {self.failures[check - 1](words[DETAILS:])}" if check else None
        records, lines, position = words[::-1][: min(count, PRINT_WORDS)], [], 0
        while position < len(records):
            printer = self.printers[records[position] - 1]
            start, position = position + 1, position + 1 + printer.length
            if position <= len(records):
                lines.append(printer.render(records[start:position]))
        printed = "".join([text for _, text in sorted(lines, key=lambda line: line[0])])
        if count > PRINT_WORDS:
            printed += f"[{name} printed more, past a job's limit of {PRINT_WORDS >> 8} KiB]\n"
        return Findings(failure, printed, bool(words[PRINTED] & NAN))

"""The project's Markdown pages, parsed as a renderer would."""

import functools
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]


class Block(NamedTuple):
    page: Path
    line: int  # of its first line of code, from 1
    language: str
    code: str

    def __str__(self):
        return f"{name(self.page)}:{self.line}"


def name(page):
    return page.relative_to(ROOT).as_posix()


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    """Every block of code, whether fenced or indented, at any depth."""
    return [
        Block(page, token.map[0] + 1 + (token.type == "fence"), token.info, token.content)
        for token in tokens(page)
        if token.type in ("fence", "code_block")
    ]


def rows(page):
    """The rows of every table, less the headings. A cell is a list of inline tokens."""
    found, cells = [], None
    for token in tokens(page):
        if token.type == "tr_open":
            cells = []
        elif token.type == "td_open" and not cells:
            found.append(cells)
        elif token.type == "inline" and cells is not None:
            cells.append(token.children)
        elif token.type == "tr_close":
            cells = None
    return found


def code_in(cell):
    return [token.content for token in cell if token.type == "code_inline"]

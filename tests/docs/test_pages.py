"""Links lead somewhere, no code escapes being run, and what the pages list is true."""

import ast
import inspect
import re
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from docs.pages import PAGES, ROOT, blocks, code_in, name, rows, tokens

import gpuq
from gpuq.cli import COMMANDS

each_page = pytest.mark.parametrize("page", PAGES, ids=name)


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for each in inline if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    titles = (b.content for a, b in pairwise(tokens(page)) if a.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    def resolves(url):
        target = page.parent / unquote(url.path) if url.path else page
        return target.exists() and (not url.fragment or url.fragment in anchors(target))

    return [
        link for link in links(page) if not (url := urlsplit(link)).scheme and not resolves(url)
    ]


def not_run(page):
    return [block.line for block in blocks(page) if block.language not in ("python", "sh")]


@each_page
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


@each_page
def test_every_block_is_of_a_language_that_is_run(page):
    assert not_run(page) == []


def test_those_checks_find_what_is_wrong(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```\nbare\n```\n\n    indented\n\n- ~~~bash\n  listed\n  ~~~\n\n# `A` b, c\n\n"
        "[good](#a-b-c) [good](page.md#a-b-c) [bad](#a) ![bad](absent.png)\n"
    )
    assert not_run(page) == [2, 5, 8]
    assert broken_links(page) == ["#a", "absent.png"]


def test_the_readme_leads_to_every_page_and_example():
    wanted = {name(path) for path in [*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]}
    assert wanted - set(links(ROOT / "README.md")) == set()


def test_every_example_has_tests():
    tested = {path.name.removeprefix("test_") for path in ROOT.glob("tests/examples/test_*.py")}
    assert {path.name for path in ROOT.glob("examples/*.py")} == tested


def test_every_option_is_listed_with_its_default():
    text = (ROOT / "docs/configuration.md").read_text("utf-8")
    listed = re.findall(r"^\| `([a-z_]+)` \| `([^`]+)` \|", text, re.MULTILINE)
    options = inspect.signature(gpuq.Scheduler).parameters
    assert {key: eval(default) for key, default in listed} == {
        key: option.default for key, option in options.items()
    }


def test_every_command_has_a_row():
    first = [code for row in rows(ROOT / "docs/cli.md") for code in code_in(row[0])]
    assert {code.split()[1] for code in first if code.startswith("gpuq ")} == set(COMMANDS)


def test_troubleshooting_quotes_messages_that_exist():
    """Code in a row's first cell is a quotation from gpuq, with "…" for the parts that vary."""
    texts = "\n".join(
        node.value
        for path in Path(gpuq.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    quoted = [code for row in rows(ROOT / "docs/troubleshooting.md") for code in code_in(row[0])]
    assert quoted
    assert [part for code in quoted for part in code.split("…") if part.strip() not in texts] == []

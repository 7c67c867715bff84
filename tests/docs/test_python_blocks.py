"""The Python blocks of each page run, as one program."""

import pytest
from docs.pages import PAGES, blocks
from support.blocks import run_program

SHADER = """#version 450
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const uint TILE = 8;
layout(binding = 0) buffer X { uint x[]; };
void main() { x[0] = TILE; }"""

# What a page's fragments take for granted. Every other page must stand alone.
GIVEN = {
    "devices.md": "import dataclasses, gpuq",
    "interop.md": """
from support.application import Application
app = Application()
app.vertices = app.buffer(4096).handle
""",
    "kernels.md": f"""
import pathlib, gpuq
glsl_text = {SHADER!r}
pathlib.Path("blur.comp").write_text(glsl_text)
pathlib.Path("lib").mkdir()
""",
}


def program(page):
    """Each block is at its own line, so that a traceback shows the page."""
    text = ""
    for block in blocks(page):
        if block.language == "python":
            text += "\n" * (block.line - 1 - text.count("\n")) + block.code
    return text


def run(page, folder):
    return run_program(program(page), page, GIVEN.get(page.name, ""), folder)


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=lambda page: page.name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_wrong_block_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\n```\ntext\n```python\nassert await asyncio.sleep(0)\n```\n"
    )
    done = run(page, tmp_path)
    assert done.returncode == 1
    assert 'page.md", line 6' in done.stderr

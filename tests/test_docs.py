"""The Python blocks of the README and the docs run, and the table of options is true."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import VALIDATE

import gpuq

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(?:python|py)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]

SHADER = """#version 450
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const uint TILE = 8;
layout(binding = 0) buffer X { uint x[]; };
void main() { x[0] = TILE; }"""

# What a page's fragments take for granted. Every other page must stand alone.
GIVEN = {
    "devices.md": "import dataclasses, gpuq",
    "interop.md": f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
from interop.application import Application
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

# As `python -m asyncio` would run it. The last line raises any error that nobody awaited.
RUNNER = """
import ast, asyncio, sys
names = {"__name__": "__main__"}
exec(sys.argv[2], names)
code = compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if pending := eval(code, names):
    asyncio.run(pending)
import gpuq
gpuq.synchronize().result()
"""


def run(page, folder):
    """Runs the blocks as one program, each at its own line so that a traceback shows the page."""
    text, program = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(1)) - program.count("\n")) + block[1]
    return subprocess.run(
        [sys.executable, "-X", "utf8", "-W", "error", "-c", RUNNER, page, GIVEN.get(page.name, "")],
        input=program,
        cwd=folder,
        env={
            **os.environ,
            "GPUQ_VALIDATION": str(int(VALIDATE)),
            "PYTHONPATH": os.pathsep.join([str(Path(gpuq.__file__).parents[1]), *sys.path]),
        },
        capture_output=True,
        encoding="utf-8",
        timeout=60,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


def test_every_option_is_listed_with_its_default():
    text = (ROOT / "docs/configuration.md").read_text("utf-8")
    rows = re.findall(r"^\| `([a-z_]+)` \| `([^`]+)` \|", text, re.MULTILINE)
    options = inspect.signature(gpuq.Scheduler).parameters
    assert {name: eval(default) for name, default in rows} == {
        name: option.default for name, option in options.items()
    }

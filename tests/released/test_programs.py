"""The release's pages and examples run as they were written."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from released.release import FROZEN
from support.blocks import environment, run_program
from support.service import scrambled, serving

SHADER = """#version 450
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const uint TILE = 8;
layout(binding = 0) buffer X { uint x[]; };
void main() { x[0] = TILE; }"""

# What those pages took for granted, whatever the present ones do.
GIVEN = {
    "devices": "import dataclasses, gpuq",
    "interop": """
from support.application import Application
app = Application()
app.vertices = app.buffer(4096).handle
""",
    "kernels": f"""
import pathlib, gpuq
glsl_text = {SHADER!r}
pathlib.Path("blur.comp").write_text(glsl_text)
pathlib.Path("lib").mkdir()
""",
}


def example(name, *arguments):
    command = [sys.executable, FROZEN / "examples" / name, *arguments]
    done = subprocess.run(
        command, env=environment(), capture_output=True, encoding="utf-8", timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", sorted(FROZEN.glob("pages/*.py")), ids=lambda page: page.stem)
def test_a_page(page, tmp_path):
    done = run_program(page.read_text("utf-8"), page, GIVEN.get(page.stem, ""), tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_network():
    out = example("network.py", "--layers=3", "--width=33", "--batch=5", "--batches=8")
    assert out.count("equal to numpy's") == 2


def test_the_photos(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    source.mkdir()
    pixels = np.zeros((80, 120, 3), "u1")
    pixels[:, 60:] = 255
    for name in "abc":
        Image.fromarray(pixels).save(source / f"{name}.png")
    assert "Wrote 3 of 3" in example("photos.py", source, target, "--size=60")
    for name in "abc":
        with Image.open(target / f"{name}.png") as result:
            # Black and white are beyond both stretching and sharpening.
            np.testing.assert_array_equal(result, pixels[::2, ::2])


def test_the_service(tmp_path):
    words = np.arange(1000, dtype="u4")
    with serving(FROZEN / "examples/service.py", tmp_path / "log") as client:
        for rounds in (3, 2500):  # one dispatch on the array, and several on a buffer
            response = client.post(f"/scramble?rounds={rounds}", content=words.tobytes())
            assert response.content == scrambled(words, rounds)
        assert client.get("/stats").json()["served"] == 2

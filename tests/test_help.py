"""The examples that `help()` shows are true."""

import ast
import asyncio
import inspect
import linecache
import re
import textwrap

import numpy as np
import pytest
from support import kernel
from support.common import saxpy

import gpuq

# Indented code after a blank line. The items under "Args:" have no blank line before them.
EXAMPLE = re.compile(r"\n\n((?:    .*\n+)+)")


def example(thing):
    return textwrap.dedent("".join(EXAMPLE.findall(inspect.getdoc(thing) + "\n")))


async def identity(item):
    return item


def given():
    """What the examples take for granted."""
    n, pair = 8, "float x, float y"
    return {
        "gpuq": gpuq,
        "np": np,
        "n": n,
        "fn": identity,
        "items": range(3),
        "saxpy": saxpy(),
        "scale": kernel("x[i] *= a;", buffers="float x", push="float a, uint n"),
        "step": kernel("y[i] = x[i];", buffers=pair),
        "diffuse": gpuq.Kernel(DIFFUSE),
        **{name: gpuq.asarray(np.ones(n, "f4")) for name in ("a", "b", "x", "y", "buffer")},
    }


DIFFUSE = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer A { float a[]; };
layout(binding = 1) buffer B { float b[]; };
layout(push_constant) uniform P { float dt; };
void main() { b[gl_GlobalInvocationID.x] = dt * a[gl_GlobalInvocationID.x]; }"""

SHOWN = [name for name in gpuq.__all__ if name != "dispatch" and example(getattr(gpuq, name))]


def test_the_help_of_dispatch_is_a_whole_program(script, tmp_path):
    program = example(gpuq.dispatch)
    assert program.count("assert") == 2
    (tmp_path / "program.py").write_text(program)
    script("import runpy; runpy.run_path('program.py')")


def test_the_main_calls_have_examples():
    assert {"Kernel", "Buffer", "Job", "upload", "download", "map", "record"} <= set(SHOWN)


@pytest.mark.parametrize("name", [*SHOWN, "ops"])
def test_an_example_runs(gpu, name):
    text, cell = example(getattr(gpuq, name)), f"<help of {name}>"
    linecache.cache[cell] = len(text), None, text.splitlines(True), cell  # as a notebook does
    code = compile(text, cell, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if pending := eval(code, given()):
        asyncio.run(pending)
    gpuq.synchronize().result()

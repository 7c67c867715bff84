import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SAXPY = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform P { float a; uint n; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < n) y[i] += a * x[i]; }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    """The working directory, with a kernel and its inputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUQ_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cli-cache"))
    Path("saxpy.comp").write_text(SAXPY)
    np.save("x.npy", np.arange(100, dtype="f4"))
    np.save("y.npy", np.ones(100, "f4"))
    return tmp_path


@pytest.fixture
def spawn():
    """Starts a command line in a process of its own."""
    started = []

    def start(line, stdout=subprocess.PIPE, **variables):
        command = [sys.executable, "-m", "gpuq", *line.split()]
        environment = {**os.environ, **variables}
        started.append(
            subprocess.Popen(
                command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()

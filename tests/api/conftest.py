"""Ways to keep a job pending for as long as a test likes, and to run a program of its own."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from api.common import PATIENCE, shader

import gpuq
from gpuq.device import LogicalDevice

GATE = """
layout(constant_id = 0) const uint SERIAL = 0;
layout(binding = 0) buffer X { uint x[]; };
void main() { x[0] = SERIAL; }"""

_serials = itertools.count(1)


class Gate:
    """Holds up the creation of one new pipeline, and so its jobs and whatever follows them."""

    def __init__(self):
        self.kernel = shader(GATE, "gate").specialize({"SERIAL": next(_serials)})
        self.reached = threading.Event()
        self.opened = threading.Event()
        self.error = None
        self.thread = None

    def hold(self, *buffers, **keywords):
        """A job that counts as writing `buffers`, and leaves their contents alone."""
        return gpuq.dispatch(self.kernel, gpuq.empty(1, "u4"), groups=1, writes=buffers, **keywords)

    def open(self):
        self.opened.set()

    def fail(self):
        """Fail the jobs that are held, and return their error."""
        self.error = gpuq.ShaderError("the driver refused the gate")
        self.open()
        return self.error


@pytest.fixture
def gate(gpu, monkeypatch):
    gate, create = Gate(), LogicalDevice.create_pipeline

    def held(device, signature):
        if signature.name == "gate":
            gate.thread = threading.current_thread()
            gate.reached.set()
            assert gate.opened.wait(PATIENCE)
            if gate.error is not None:
                raise gate.error
        return create(device, signature)

    monkeypatch.setattr(LogicalDevice, "create_pipeline", held)
    yield gate
    gate.open()
    expected = (gpuq.ShaderError, gpuq.DependencyError) if gate.error else ()
    with contextlib.suppress(*expected):
        gpuq.synchronize().result(PATIENCE)


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def run(request, gpu):
    """Runs an async function on a new loop."""
    if request.param == "trio":
        return pytest.importorskip("trio").run
    factory = pytest.importorskip("uvloop").new_event_loop if request.param == "uvloop" else None

    def run(main):
        with asyncio.Runner(loop_factory=factory) as runner:
            return runner.run(main())

    return run


@pytest.fixture
def script(tmp_path):
    """Runs a program in a new process, checks its exit status, and gives its two outputs."""

    def script(source, *, status=0, **variables):
        path = os.pathsep.join([str(Path(gpuq.__file__).parents[1]), *sys.path])
        done = subprocess.run(
            [sys.executable, "-W", "error", "-c", textwrap.dedent(source)],
            env={**os.environ, "PYTHONPATH": path, **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done.stdout, done.stderr

    return script

"""The shell blocks run as they are written, but for addresses and the sizes of benchmarks.

Blocks that install or measure take minutes, so they run only with GPUQ_TEST_DOCS=all.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, Security
from docs.pages import PAGES, ROOT, blocks
from support.blocks import environment

import gpuq

SECONDS = 100
SLOW_SECONDS = 900

SAXPY = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform P { float a; uint n; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < n) y[i] += a * x[i]; }"""

# The commands of the Python under test, wherever its scripts are.
COMMANDS = f"""
python() {{ {shlex.quote(sys.executable)} "$@"; }}
gpuq() {{ python -m gpuq "$@"; }}
dask() {{ python -m dask "$@"; }}
"""
SMALL_BENCHMARKS = f"""
python() {{
    case $2 in
    benchmarks.soak) set -- "$@" --seconds 3 --exits 2 ;;
    benchmarks.service) set -- "$@" --seconds 0.5 ;;
    benchmarks.kernels) ;;
    *) set -- "$@" --quick ;;
    esac
    {shlex.quote(sys.executable)} "$@"
}}
"""


def kind(block):
    """A block that is of no other kind is plain, so each one has a test."""
    marks = {"install": r"scripts/|pip ", "benchmark": "-m benchmarks", "cluster": "gpuq worker"}
    return next((name for name, mark in marks.items() if re.search(mark, block.code)), "plain")


def each_block(wanted):
    found = [block for page in PAGES for block in blocks(page) if block.language == "sh"]
    return pytest.mark.parametrize("block", [b for b in found if kind(b) == wanted], ids=str)


def slow(test):
    skipped = os.environ.get("GPUQ_TEST_DOCS") != "all"
    skip = pytest.mark.skipif(skipped, reason="slow: set GPUQ_TEST_DOCS=all")
    return skip(pytest.mark.timeout(SLOW_SECONDS + 10)(test))


@contextlib.contextmanager
def shell(code, folder, variables):
    """Starts the code, and at the end kills all that it has started."""
    hosts = re.findall(r"(?<=://)[^\s:/]+|\b\d+(?:\.\d+){3}\b", code)
    assert set(hosts) <= {"127.0.0.1"}, "a block may reach only this machine"
    command = ["bash", "-euo", "pipefail", "-c", code]
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run(code, folder, variables, seconds=SECONDS):
    with shell(code, folder, variables) as process:
        assert process.wait(seconds) == 0


@pytest.fixture
def files(tmp_path):
    """A folder with the files that the pages take for granted."""
    (tmp_path / "saxpy.comp").write_text(SAXPY)
    for name in ("x.npy", "y.npy"):
        np.save(tmp_path / name, np.ones(1000, "float32"))
    for name in ("jobs.jsonl", "jobs-0.jsonl", "jobs-1.jsonl"):
        with gpuq.Scheduler([0], log=tmp_path / name):
            gpuq.zeros(64)
    return tmp_path


@each_block("plain")
def test_commands(block, files):
    run(COMMANDS + block.code, files, environment())


def test_a_block_fails_with_any_of_its_commands(tmp_path):
    with pytest.raises(AssertionError):
        run(COMMANDS + "gpuq report absent.jsonl\ntrue", tmp_path, environment())


def on_loopback(code):
    """The code with the first machine as this one and with free ports, and the workers' target."""
    with socket.socket() as first, socket.socket() as second:
        for port, free in (("8786", first), ("8787", second)):
            free.bind(("127.0.0.1", 0))
            code = re.sub(rf"\b{port}\b", str(free.getsockname()[1]), code)
    code = code.replace("10.0.0.1", "127.0.0.1")
    return code, re.search(r"gpuq worker (\S+)", code)[1]


def certificates(folder):
    """Makes an authority and what it signs. Gives a client's settings."""
    if shutil.which("openssl") is None:
        pytest.skip("needs openssl, to make certificates")
    new = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    code = f"""
    {new} -x509 -subj /CN=ca -keyout ca.key -out ca.pem
    for name in scheduler worker client; do
        {new} -subj /CN=$name -keyout $name.key |
            openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -out $name.pem
    done"""
    run(code, folder, None)
    paths = {"ca_file": "ca.pem", "client_cert": "client.pem", "client_key": "client.key"}
    return Security(**{f"tls_{key}": str(folder / path) for key, path in paths.items()})


@each_block("cluster")
async def test_clusters(block, tmp_path):
    """Each command keeps running, as in a terminal of its own, while a program uses them."""

    async def devices(_):
        return len(gpuq.devices())

    code, address = on_loopback(block.code)
    security = certificates(tmp_path) if address.startswith("tls") else None
    lines = code.replace("\\\n", "").splitlines()
    with contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(shell(COMMANDS + line, tmp_path, environment()))
            for line in lines
            if shlex.split(line, comments=True)
        ]
        async with Client(
            address, security=security, timeout=SECONDS, asynchronous=True, set_as_default=False
        ) as client:
            assert await gpuq.cluster.map(client, devices, range(3), wait=SECONDS) == [1, 1, 1]
        assert {process.poll() for process in started} == {None}


@slow
@each_block("benchmark")
def test_benchmarks(block, tmp_path):
    for name in ("benchmarks", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    variables = {**environment(), "GPUQ_VALIDATION": "0", "PYTHONSAFEPATH": ""}
    run(COMMANDS + SMALL_BENCHMARKS + block.code, tmp_path, variables, SLOW_SECONDS)


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory):
    """A clone of the last commit, and the variables of a shell in an empty virtual environment."""
    home = tmp_path_factory.mktemp("newcomer")
    subprocess.run(["git", "clone", "--quiet", ROOT, home / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
    inherited = [path for path in os.get_exec_path() if Path(path) != Path(sys.prefix, "bin")]
    variables = {
        **os.environ,
        "PYTHONPATH": "",
        "PYTHONSAFEPATH": "",
        "PATH": os.pathsep.join([str(home / "venv/bin"), *inherited]),
        # The other steps of CI compile, and run the whole suite.
        "GPUQ_PURE_PYTHON": "1",
        "GPUQ_TEST_DOCS": "",
        "PYTEST_ADDOPTS": "tests/launch/test_dispatch.py",
    }
    # pip cannot install Vulkan, so the user is taken to have it.
    if (loader := Path(sys.prefix, "lib/libvulkan.so.1")).exists():
        drivers = Path(sys.prefix, "share/vulkan/icd.d")
        (home / "venv/lib" / loader.name).symlink_to(loader)
        shutil.copytree(drivers, home / "venv/share/vulkan/icd.d")
    yield home / "clone", variables
    shutil.rmtree(home)


@slow
@each_block("install")
def test_installs(block, newcomer):
    run(block.code, *newcomer, SLOW_SECONDS)

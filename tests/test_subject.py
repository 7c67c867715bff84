"""Tests and benchmarks run the gpuq that they say they do, though the root holds its source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.common import PATIENCE

import gpuq
from gpuq.runtime.scheduler import COMPILED

ROOT = Path(__file__).parents[1]
PROGRAMS = ["", ".cluster", ".kernels", ".ops", ".service", ".soak", ".tuning"]
STATE = "import benchmarks; print(benchmarks.subject(quick={}))"


def python(*arguments, folder, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A root whose source fails whoever imports it."""
    root = tmp_path_factory.mktemp("checkout")
    (root / "benchmarks").symlink_to(ROOT / "benchmarks")
    (root / "gpuq").mkdir()
    (root / "gpuq/__init__.py").write_text("raise SystemExit('this is the source')")
    return root


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    """A folder with the gpuq under test, less its extensions."""
    site = tmp_path_factory.mktemp("site")
    extensions = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(Path(gpuq.__file__).parent, site / "gpuq", ignore=extensions)
    return site


@pytest.fixture
def as_user(checkout):
    """Runs Python in the root as a shell would, with the working directory first on its path."""
    plain = {"PYTHONSAFEPATH": "", "GPUQ_PURE_PYTHON": ""}
    return lambda *arguments, **more: python(*arguments, folder=checkout, **{**plain, **more})


def test_a_tests_process_imports_the_gpuq_under_test(checkout):
    done = python("-c", "import gpuq; print(gpuq.__file__)", folder=checkout)
    assert done.stdout == f"{gpuq.__file__}\n", done.stderr


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_benchmark_refuses_an_interpreted_gpuq(as_user, interpreted, program):
    done = as_user("-m", f"benchmarks{program}", PYTHONPATH=str(interpreted))
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{interpreted / 'gpuq'} is interpreted" in done.stderr
    assert "GPUQ_PURE_PYTHON=1" in done.stderr


@pytest.mark.parametrize(("quick", "asked"), [(True, ""), (False, "1")])
def test_an_interpreted_gpuq_is_timed_on_request(as_user, interpreted, quick, asked):
    done = as_user("-c", STATE.format(quick), PYTHONPATH=str(interpreted), GPUQ_PURE_PYTHON=asked)
    assert done.stdout == f"gpuq: {interpreted / 'gpuq'}, interpreted\n", done.stderr


@pytest.mark.skipif(not COMPILED, reason="needs the compiled install")
def test_a_compiled_gpuq_is_timed(as_user):
    done = as_user("-c", STATE.format(False))
    assert done.stdout == f"gpuq: {Path(gpuq.__file__).parent}, compiled\n", done.stderr


def test_a_benchmarks_processes_pass_over_the_source(as_user, interpreted):
    line = "-m benchmarks --quick --contestants gpuq --only report"
    path = os.pathsep.join([str(interpreted), os.environ["PYTHONPATH"]])
    done = as_user(*line.split(), PYTHONPATH=path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"gpuq: {interpreted / 'gpuq'}, interpreted" in done.stdout


def test_a_benchmark_with_no_install_says_so(as_user):
    done = as_user("-S", "-m", "benchmarks", PYTHONPATH="")
    assert done.returncode == 1
    assert "gpuq is not installed" in done.stderr

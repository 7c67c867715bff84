"""The network example, which checks itself against numpy."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "network.py"


def test_it_runs_as_a_program():
    sizes = ["--layers=3", "--width=33", "--batch=5", "--batches=8"]
    done = subprocess.run([sys.executable, SCRIPT, *sizes], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("equal to numpy's") == 2


async def test_its_check_can_fail(gpu):
    main = runpy.run_path(SCRIPT)["main"]
    main.__globals__["reference"] = lambda layers, x: x
    with pytest.raises(AssertionError, match="Not equal"):
        await main(2, 8, 2, 2)

"""The example simulation, run as its users run it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.common import PATIENCE

WAVES = Path(__file__).parents[2] / "examples" / "waves.py"


def waves(*arguments, **variables):
    command = [sys.executable, WAVES, "--size", "256", "--steps", "60", *arguments]
    environment = os.environ | variables
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=2 * PATIENCE, check=False
    )


def test_three_devices_too_small_for_the_pond_draw_what_one_does(tmp_path):
    one = waves(tmp_path / "one.png", GPUQ_DEVICES="0")
    three = waves(tmp_path / "three.png", GPUQ_DEVICES="0,0,0", GPUQ_MEMORY_LIMIT="250000")
    assert (one.returncode, three.returncode) == (0, 0), one.stderr + three.stderr
    pictures = [np.asarray(Image.open(tmp_path / name)) for name in ("one.png", "three.png")]
    assert np.array_equal(*pictures) and pictures[0].std() > 10
    assert three.stdout.count("holds 3") == 3


@pytest.mark.parametrize("arguments", [["--size", "100"], ["--steps", "7"], []], ids=str)
def test_bad_arguments_get_a_message(tmp_path, arguments):
    done = waves(tmp_path / "missing" / "waves.png", *arguments)
    assert done.returncode == 2 and "error:" in done.stderr and "Traceback" not in done.stderr

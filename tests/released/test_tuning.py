"""Results that the release stored are found by the same calls, so nothing has to run."""

import dataclasses
import shutil

import pytest
from released.release import FROZEN, TUNINGS, assert_computes, tuned_device
from support import open_scheduler

import gpuq


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder / "tuning").iterdir()}


@pytest.fixture
def cache(tmp_path):
    shutil.copytree(FROZEN / "tuning", tmp_path / "tuning")
    return tmp_path


@pytest.fixture
def recall(cache):
    """Makes one of the calls, and checks that it neither ran nor stored anything."""

    async def call(name):
        found = await TUNINGS[name]()
        assert gpuq.stats().jobs == 0
        assert contents(cache) == contents(FROZEN)
        return found

    with open_scheduler(narrow=tuned_device, cache_dir=cache):
        yield call


@pytest.mark.parametrize(
    ("name", "width", "scale", "spin"),
    [("guessed", 128, 1, 20), ("listed", 64, 1, 0), ("defined", 32, 3, 0)],
)
async def test_tune_gives_the_stored_choice(recall, name, width, scale, spin):
    """`defined` is compiled again, from the source, include and defines in its pickle."""
    kernel = await recall(name)
    assert kernel.local_size == (width, 1, 1)
    assert {each.name: each.value for each in kernel.constants} == {"SCALE": scale, "SPIN": spin}
    assert_computes(kernel, scale)


async def test_tune_matmul_gives_the_stored_choice(recall):
    assert await recall("matmul") == "skinny 1x4x512 1x4"


async def test_on_another_driver_the_search_runs(cache):
    def updated(info):
        return dataclasses.replace(tuned_device(info), driver_version="1.2.4")

    with open_scheduler(narrow=updated, cache_dir=cache):
        await TUNINGS["listed"]()
        assert gpuq.stats().jobs > 0
    assert len(contents(cache)) == len(contents(FROZEN)) + 1

"""Stored tuning results."""

import dataclasses
import json
import os
import subprocess
import sys

import pytest

import gpuq
from gpuq.tuning import store
from gpuq.tuning.store import Result

RESULT = Result("wide", 0.25, ("narrow", "wide"), "1000x500")

# As the first release with tuning wrote it. Never change the name or the text.
VERSION_1_NAME = "261f78b451204604aaa60cbefdd871c9.json"
VERSION_1 = """{
 "version": 1,
 "device": "Some GPU",
 "driver": "some driver 1.2.3",
 "key": "blur 1024x512",
 "choice": "wide",
 "seconds": 0.25,
 "candidates": [
  "narrow",
  "wide"
 ],
 "checked": "1000x500"
}
"""
SOME_GPU = {
    "name": "Some GPU",
    "vendor_id": 1,
    "device_id": 2,
    "driver_name": "some driver",
    "driver_version": "1.2.3",
}


@pytest.fixture
def device_like(tmp_path):
    """Gives a device as a new process would see it: with nothing remembered."""
    schedulers = []

    def device_like(**changes):
        store._remembered.clear()

        def pick(infos):
            return [dataclasses.replace(infos[0], **SOME_GPU | changes)]

        schedulers.append(gpuq.Scheduler(pick, cache_dir=tmp_path))
        return schedulers[-1]._engine.devices[0].handle

    yield device_like
    for scheduler in schedulers:
        scheduler.close()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "tuning").mkdir()
    return tmp_path / "tuning" / VERSION_1_NAME


def test_version_1_opens(device_like, file):
    file.write_text(VERSION_1)
    assert store.lookup(device_like(), "blur 1024x512") == RESULT


@pytest.mark.parametrize("field", SOME_GPU)
def test_a_result_is_for_one_device_driver_and_key(device_like, field):
    store.save(device_like(), "key", RESULT)
    assert store.lookup(device_like(), "key") == RESULT
    assert store.lookup(device_like(), "other key") is None
    assert store.lookup(device_like(**{field: SOME_GPU[field] * 2}), "key") is None


def test_only_the_first_lookup_reads_the_disk(device_like, file):
    device = device_like()
    assert store.lookup(device, "blur 1024x512") is None
    file.write_text(VERSION_1)
    assert store.lookup(device, "blur 1024x512") is None
    assert store.reload(device, "blur 1024x512") == RESULT
    file.unlink()
    assert store.lookup(device, "blur 1024x512") == RESULT


def edited(**changes):
    return json.dumps(json.loads(VERSION_1) | changes).encode()


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\xff\xfe\xfd",
        b"[]",
        VERSION_1[:-20].encode(),
        edited(version="1"),
        edited(version=0),
        edited(choice="neither"),
        edited(seconds=None),
        edited(candidates=["wide", 3]),
    ],
    ids=repr,
)
def test_a_damaged_file_is_a_miss_until_it_is_replaced(device_like, file, caplog, text):
    file.write_bytes(text)
    device = device_like()
    assert store.lookup(device, "blur 1024x512") is None
    assert store.reload(device, "blur 1024x512") is None
    (message,) = caplog.messages
    assert str(file) in message and "damaged" in message
    assert file.read_bytes() == text
    store.save(device, "blur 1024x512", RESULT)
    assert store.lookup(device_like(), "blur 1024x512") == RESULT


def test_a_newer_file_is_a_miss_and_is_kept(device_like, file, caplog):
    newer = edited(version=store.VERSION + 1)
    file.write_bytes(newer)
    device = device_like()
    assert store.lookup(device, "blur 1024x512") is None
    assert f"format version {store.VERSION + 1}" in caplog.text
    store.save(device, "blur 1024x512", RESULT)
    assert file.read_bytes() == newer
    assert store.reload(device, "blur 1024x512") == RESULT


def test_a_folder_that_cannot_be_written_costs_only_the_next_process(device_like, tmp_path, caplog):
    (tmp_path / "tuning").write_text("not a folder")
    device = device_like()
    store.save(device, "key", RESULT)
    assert "cannot be stored" in caplog.text
    assert store.reload(device, "key") == RESULT


WRITER = """
import sys, gpuq
from gpuq.tuning import store
device, me = gpuq.current_device(), sys.argv[1]
print(flush=True)
sys.stdin.read()
for n in range(100):
    for key in (f"{me} {n}", "shared"):
        store.save(device, key, store.Result(me, n, (me,)))
    assert store.reload(device, "shared").choice in "ab"
"""


def test_two_processes_write_at_once_and_lose_nothing(tmp_path):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = {**os.environ, "GPUQ_CACHE_DIR": str(tmp_path)}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, me], env=env, **pipes) for me in "ab"
    ]
    with writers[0], writers[1]:
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        errors = b"".join(writer.stderr.read() for writer in writers)
    assert [writer.returncode for writer in writers] == [0, 0] and b"ignored" not in errors
    with gpuq.Scheduler(cache_dir=tmp_path):
        device = gpuq.current_device()
        for me in "ab":
            assert [store.lookup(device, f"{me} {n}").seconds for n in range(100)] == [*range(100)]
    assert len(list((tmp_path / "tuning").iterdir())) == 201


def test_size_classes():
    assert store.size_class(0, 1, 2, 3, 1024, 1025) == "0x1x2x4x1024x2048"

"""Opening, choosing, mixing and closing schedulers."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import structlog
from support import VALIDATE, increment, open_scheduler
from support.common import LARGE, assign, ramp, read, refused, same

import gpuq
from gpuq.device import commands

pytestmark = pytest.mark.usefixtures("gpu")
needs_layer = pytest.mark.skipif(not VALIDATE, reason="needs validation layer 1.4 or later")


@pytest.fixture(scope="module")
def closed():
    """What is left of a scheduler after its block: itself, a buffer, its device and its stream."""
    with open_scheduler() as scheduler:
        return scheduler, gpuq.zeros(4, "u4"), gpuq.current_device(), gpuq.current_stream()


def test_devices_describe_themselves():
    for index, device in enumerate(gpuq.devices()):
        info = device.info
        assert isinstance(device, gpuq.Device) and isinstance(info, gpuq.DeviceInfo)
        assert (device.name, device.kind, device.uuid) == (info.name, info.kind, info.uuid)
        assert device.index == index and device.name in repr(device)
    assert len(set(gpuq.devices() + gpuq.devices())) == 2


def test_a_block_makes_a_scheduler_current_then_drains_and_closes_it():
    outer, threads = gpuq.devices(), set(threading.enumerate())
    with gpuq.use(1):
        with open_scheduler():
            assert gpuq.devices() == [gpuq.current_device()] and gpuq.current_device() not in outer
            x, array = gpuq.zeros(LARGE, "u4"), ramp(4)
            for _ in range(20):
                increment(x)
            jobs = [gpuq.download(x), gpuq.download(x[:4]), increment(array)]
            assert gpuq.stats().jobs == 24
        assert gpuq.devices() == outer and gpuq.current_device() == outer[1]
    assert all(job.done() for job in jobs) and set(threading.enumerate()) <= threads
    same(jobs[0].result(), np.full(LARGE, 20, "u4"))
    same(jobs[1].result(), np.full(4, 20, "u4"))
    same(array, ramp(4) + 1)


def test_an_async_block_does_the_same(run):
    async def main():
        async with open_scheduler():
            assert len(gpuq.devices()) == 1
            x = await gpuq.upload(ramp(4))
            job = gpuq.download(x)
        assert job.done() and len(gpuq.devices()) == 2
        with pytest.raises(gpuq.ClosedError):
            gpuq.download(x)
        return await job

    same(run(main), ramp(4))


def test_an_error_in_the_block_comes_through_and_closes_it():
    scheduler = open_scheduler()
    with pytest.raises(KeyError), scheduler:
        raise KeyError
    assert len(gpuq.devices()) == 2
    with pytest.raises(gpuq.ClosedError), scheduler:
        pass


def test_what_belonged_to_a_closed_scheduler_says_so(closed):
    scheduler, x, device, stream = closed
    live = gpuq.zeros(4, "u4")
    calls = [lambda: increment(x), lambda: gpuq.download(x[1:]), lambda: gpuq.fill(x, 0)]
    calls += [lambda: gpuq.upload(ramp(4), out=x), lambda: gpuq.copy(x, out=x)]
    calls += [lambda: gpuq.zeros_like(x), lambda: gpuq.empty(1, device=device), stream.synchronize]
    calls += [lambda: increment(ramp(4), device=device), lambda: gpuq.synchronize(device)]
    for call in [*calls, lambda: assign(x, live), lambda: assign(live, x)]:
        with refused("closed", error=gpuq.ClosedError):
            call()
    x.free()
    scheduler.close()
    assert x.shape == (4,) and x.device == device and "closed" in repr(scheduler)


def test_a_copy_from_a_closed_scheduler_is_closed_too(closed):
    with refused("closed", error=gpuq.ClosedError):
        gpuq.copy(closed[1], out=gpuq.empty(4, "u4"))


def test_a_job_runs_on_its_buffers_scheduler_and_two_do_not_mix():
    ours, our_device = gpuq.zeros(4, "u4", device=1), gpuq.devices()[1]
    with open_scheduler():
        theirs = gpuq.zeros(4, "u4")
        our_job = increment(ours)
        assert our_job.device == our_device
        with gpuq.use(0):
            assert increment(ours).device == our_device
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(increment, theirs).result().device == gpuq.devices()[0]
        calls = [lambda: assign(ours, theirs), lambda: assign(theirs, ours)]
        calls += [lambda: gpuq.copy(ours, out=theirs), lambda: increment(theirs, after=[our_job])]
        calls += [lambda: increment(theirs, device=our_device)]
        for call in [*calls, lambda: gpuq.upload(ramp(4), out=theirs, device=our_device)]:
            with refused("another scheduler"):
                call()
        same(theirs, np.ones(4, "u4"))
    same(ours, np.full(4, 2, "u4"))


def test_a_closed_scheduler_that_is_dropped_lets_go_of_its_device():
    with open_scheduler() as scheduler:
        increment(gpuq.zeros(4, "u4")).result()
        logical = weakref.ref(scheduler._engine.devices[0].opened.logical)
    increment(gpuq.zeros(4, "u4")).result()
    del scheduler
    gc.collect()
    assert logical() is None


def test_devices_are_chosen_by_index_uuid_name_or_function(monkeypatch):
    info = gpuq.current_device().info
    monkeypatch.setenv("GPUQ_DEVICES", "no such device")
    choices = [info.index, info.uuid, info.name[1:].upper()]
    for selection in (
        choices,
        lambda infos: [each for each in infos if each.uuid == info.uuid] * 3,
    ):
        with gpuq.Scheduler(selection):
            assert [device.uuid for device in gpuq.devices()].count(info.uuid) >= 3
            assert gpuq.stats().memory_reserved == 0


@pytest.mark.parametrize(
    ("settings", "error", "word"),
    [
        ({"devices": [99]}, gpuq.NoDeviceError, "99"),
        ({"devices": []}, gpuq.NoDeviceError, "no device"),
        ({"cache_dir": 3}, gpuq.ArgumentError, "cache_dir"),
        ({"memory_limit": "1G"}, gpuq.ArgumentError, "memory_limit"),
        ({"validate": True}, TypeError, "validate"),
    ],
)
def test_a_bad_configure_leaves_the_default_as_it_was(settings, error, word):
    x = gpuq.asarray(ramp(4))
    with refused(word, error=error):
        gpuq.configure(**settings)
    assert gpuq.current_device() == x.device
    same(x, ramp(4))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("GPUQ_VALIDATION", "maybe", gpuq.ArgumentError),
        ("GPUQ_MEMORY_LIMIT", "lots", gpuq.ArgumentError),
        ("GPUQ_MEMORY_LIMIT", "0", gpuq.ArgumentError),
        ("GPUQ_DEVICES", "no such device", gpuq.NoDeviceError),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value, error):
    monkeypatch.setenv(name, value)
    with refused(name, value, error=error):
        gpuq.Scheduler()


def test_variables_are_defaults_that_arguments_override(monkeypatch, tmp_path):
    index = gpuq.current_device().info.index
    monkeypatch.setenv("GPUQ_DEVICES", f"{index},{index}, {index}")
    monkeypatch.setenv("GPUQ_MEMORY_LIMIT", str(64 << 20))
    monkeypatch.setenv("GPUQ_CACHE_DIR", str(tmp_path / "variable"))
    for settings, count, budget, folder in [
        ({"devices": [index], "memory_limit": 1 << 20, "cache_dir": tmp_path / "own"}, 1, 1, "own"),
        ({}, 3, 64, "variable"),
    ]:
        assert not (tmp_path / folder).exists()
        with gpuq.Scheduler(**settings):
            assert (len(gpuq.devices()), gpuq.stats(0).memory_budget) == (count, budget << 20)
            gpuq.Kernel("#version 450\nvoid main() {}").prepare().result()
        assert len([path for path in (tmp_path / folder).rglob("*") if path.is_file()]) == 2


def plant_hazard(monkeypatch):
    """Send dependent dispatches with no barrier between them."""
    x, y = gpuq.zeros(4, "u4"), gpuq.zeros(4, "u4")
    assign(x, y).result()
    with monkeypatch.context() as patch:
        patch.setattr(commands, "BARRIER_COMPUTE", b"")
        before = gpuq.stats().barriers
        while gpuq.stats().barriers == before:
            [assign(x, y), assign(y, x), assign(x, y)][-1].result()
    read(y)


@needs_layer
def test_validation_errors_reach_structlog_and_synchronize_once(monkeypatch):
    try:
        with structlog.testing.capture_logs() as events:
            plant_hazard(monkeypatch)
    finally:
        structlog.reset_defaults()
    with pytest.raises(gpuq.GpuqError, match="SYNC-HAZARD"):
        gpuq.synchronize().result()
    assert gpuq.synchronize().result() is None
    assert events and all(event["log_level"] == "error" for event in events)
    assert "SYNC-HAZARD" in str(events[0])


@needs_layer
def test_validation_errors_are_logged_and_raised_on_closing(monkeypatch, caplog, capsys):
    monkeypatch.setenv("GPUQ_VALIDATION", "1")
    scheduler = gpuq.Scheduler([gpuq.current_device().info.index])
    with pytest.raises(gpuq.GpuqError, match="SYNC-HAZARD"), scheduler:
        plant_hazard(monkeypatch)
    assert "SYNC-HAZARD" in caplog.text and capsys.readouterr().out == ""
    assert "closed" in repr(scheduler)


def test_a_missing_layer_is_unsupported(monkeypatch):
    monkeypatch.setattr("gpuq.device.validation.LAYER", "VK_LAYER_absent")
    with refused("VK_LAYER_absent", "install", error=gpuq.UnsupportedError):
        gpuq.Scheduler(validation=True)

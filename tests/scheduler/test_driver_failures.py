"""Each Vulkan call that can fail does so, in turn, under a program that takes every route."""

import itertools
import threading

import numpy as np
import pytest
from support import increment, open_scheduler
from support.rig import PATIENCE, until

import gpuq
from gpuq.device.api import VK, Api, ffi
from gpuq.device.context import DeviceContext

LARGE = 80_000  # elements: too many to be copied during the call
# These take effect even when they fail.
_EFFECTIVE = ("vkEndCommandBuffer", "vkDeviceWaitIdle")


class Fault:
    """Fails call number `position` of the function `name`. A lost device stays lost."""

    def __init__(self, name=None, position=0, result=None):
        self.name, self.position, self.result = name, position, result
        self.counts = {}
        self.dead = None

    def result_for(self, api, name):
        position = next(self.counts.setdefault(name, itertools.count()))
        if (name, position) == (self.name, self.position):
            if self.result == VK.ERROR_DEVICE_LOST:
                self.dead = api
            return self.result
        return self.result if api is self.dead and name in CAN_REPORT_LOSS else None


CAN_REPORT_LOSS = (
    "vkQueueSubmit",
    "vkWaitSemaphores",
    "vkGetSemaphoreCounterValue",
    "vkGetQueryPoolResults",
    "vkDeviceWaitIdle",
)


@pytest.fixture
def run(software, monkeypatch):
    """Runs the program under a fault, and checks that every Vulkan object is destroyed."""
    monkeypatch.setattr("gpuq.device.queue.COMPILED", False)
    invoke, construct, faults, contexts = Api.invoke, DeviceContext.__init__, [Fault()], []

    def faulty(api, name, *args):
        fallible = ffi.typeof(api.function(name)).result.kind == "enum"
        result = faults[0].result_for(api, name) if fallible else None
        if result is None or name in _EFFECTIVE:
            real = invoke(api, name, *args)
            return real if result is None else result
        return result

    def remember(context, *args):
        construct(context, *args)
        contexts.append(context)

    monkeypatch.setattr(Api, "invoke", faulty)
    monkeypatch.setattr(DeviceContext, "__init__", remember)

    def run(fault):
        faults[0], threads = fault, set(threading.enumerate())
        try:
            scheduler = open_scheduler(2, validation=False)
        except gpuq.GpuqError:
            return 0
        with scheduler:
            right = program()
            faults[0] = Fault()
            assert recovers(), vars(fault)
        until(lambda: set(threading.enumerate()) <= threads)
        assert not any(each._alive or not each.gate.closed for each in contexts), vars(fault)
        contexts.clear()
        return right

    return run


def on_arrays(size):
    array = np.full(size, 2, "u4")
    job = increment(array)
    return lambda: job.result(PATIENCE) or array


def across_devices(size):
    x = gpuq.empty(size, "u4")
    gpuq.upload(np.ones(size, "u4"), out=x)
    increment(x, device=0)
    increment(x, device=1)
    job = gpuq.download(x)
    return lambda: job.result(PATIENCE)


def program():
    """Returns how many of its parts gave a result. A wrong one, or a hang, fails the test."""
    right = 0
    for part, size in ((on_arrays, 4), (across_devices, LARGE)):
        try:
            result = part(size)()
        except gpuq.GpuqError:
            continue
        assert (result == 3).all()
        right += 1
    return right


def recovers():
    """A loss may be noticed only by the next job, so each device gets a second try."""
    for device in (0, 1):
        for tries_left in (1, 0):
            try:
                with gpuq.use(device):
                    assert (on_arrays(4)() == 3).all()
                break
            except gpuq.GpuqError:
                if not tries_left:
                    raise
    return True


def calls(run):
    """(function, position) for the calls of a sound run, but only the first few of a poll."""
    census = Fault()
    assert run(census) == 2
    counts = {name: next(count) for name, count in census.counts.items()}
    assert {"vkCreateDevice", "vkAllocateMemory", "vkQueueSubmit"} <= set(counts)
    polls = ("vkGetSemaphoreCounterValue", "vkWaitSemaphores")
    return [
        (name, position)
        for name, count in counts.items()
        for position in range(min(count, 6) if name in polls else count)
    ]


def test_running_out_of_memory_at_each_call(run):
    results = [run(Fault(*call, VK.ERROR_OUT_OF_DEVICE_MEMORY)) for call in calls(run)]
    assert min(results) < 2


def test_losing_the_device_at_each_call(run):
    chosen = [call for call in calls(run) if call[0] in CAN_REPORT_LOSS]
    assert min(run(Fault(*call, VK.ERROR_DEVICE_LOST)) for call in chosen) < 2

"""A failure is injected at each fallible call in turn. The layer reports whatever then leaks."""

import collections
import functools
import itertools

import pytest

from gpuq._errors import DeviceLostError, OutOfMemoryError, ShaderError
from gpuq.device import commands
from gpuq.device.api import VK, Api, ffi


@pytest.fixture
def inject(monkeypatch):
    """Sets a function from a fallible call's name to the result to fake, or None."""
    monkeypatch.setattr("gpuq.device.queue.COMPILED", False)
    invoke = Api.invoke

    def install(fault):
        def faulty(api, name, *args):
            fallible = ffi.typeof(api.function(name)).result.kind == "enum"
            result = fault(name) if fallible else None
            # These two take effect even when they fail.
            if result is None or name in ("vkEndCommandBuffer", "vkDeviceWaitIdle"):
                real = invoke(api, name, *args)
                return real if result is None else result
            return result

        monkeypatch.setattr(Api, "invoke", faulty)

    return install


def fail_at(position, failed):
    calls = itertools.count()

    def fault(name):
        if next(calls) != position:
            return None
        failed.append(name)
        return VK.ERROR_OUT_OF_DEVICE_MEMORY

    return fault


def test_a_failed_open_leaves_nothing(open_bench, vulkan, inject):
    before, failed = set(vulkan._devices), []
    for position in itertools.count():
        inject(fail_at(position, failed))
        try:
            open_bench()
            break
        except OutOfMemoryError:
            assert vulkan._devices == before
    assert {"vkCreateDevice", "vkCreateBuffer", "vkCreateCommandPool"} <= set(failed)


def test_a_failed_call_leaks_nothing_and_can_be_repeated(open_bench, narrow, inject):
    bench = open_bench(narrow("robustBufferAccess2"))
    failed = []

    def alive():
        kinds = collections.Counter(each.kind for each in bench.device._context._alive)
        return kinds - collections.Counter(QueryPool=1)  # a slot keeps its own

    def persist(call):
        position = 0
        while True:
            before = alive()
            inject(fail_at(position, failed))
            try:
                return call()
            except OutOfMemoryError as error:
                message = str(error)
            finally:
                inject(lambda name: None)
            assert failed[-1] in message and alive() == before
            position += 1

    memory, words = persist(lambda: bench.host(64))
    window = persist(lambda: memory.window(0, 256))
    batch = bench.add(persist(bench.pipeline), (*window, 256), 1) + commands.MARK
    for tick in (1, 2):  # the second finds its slot made, so the failures land on later calls
        submission = persist(lambda: bench.queue.submit(batch + commands.BARRIER_END, 1))
        assert persist(functools.partial(bench.queue.wait, tick, 30))
        assert submission.tick == tick and set(words) == {tick}
        bench.queue.release(submission)
    assert {"vkMapMemory", "vkCreateComputePipelines", "vkQueueSubmit"} <= set(failed)


def test_a_sparse_buffer_that_fails_part_way_leaves_nothing(open_bench, narrow, inject):
    if not narrow().limits.max_sparse_bytes:
        pytest.skip("the device cannot bind sparse buffers")
    device = open_bench(narrow(max_allocation=2 << 20)).device
    before, failed = list(device._context._alive), []
    for position in itertools.count():
        inject(fail_at(position, failed))
        try:
            device.allocate(5 << 20, host=False)
            break
        except OutOfMemoryError:
            assert list(device._context._alive) == before and not device._allocator._held
    inject(lambda name: None)
    assert failed.count("vkAllocateMemory") == 3
    assert failed[-2:] == ["vkQueueBindSparse", "vkWaitForFences"]


def test_a_refused_pipeline_is_a_shader_error(open_bench, inject):
    bench = open_bench()
    inject({"vkCreateComputePipelines": VK.ERROR_UNKNOWN}.get)
    with pytest.raises(ShaderError, match=r"sample: .* refused .*VK_ERROR_UNKNOWN"):
        bench.pipeline()


def test_a_lost_device_ends_waits_and_can_be_closed(open_bench, inject):
    bench = open_bench()
    bench.host(1)
    inject({"vkWaitSemaphores": VK.SUCCESS}.get)
    with pytest.raises(DeviceLostError):
        bench.queue.wait(1, 30)
    inject(lambda name: VK.ERROR_DEVICE_LOST)
    for call in (bench.queue.completed, bench.run, bench.pipeline):
        with pytest.raises(DeviceLostError):
            call()
    bench.device.close()
    assert not bench.device._context._alive

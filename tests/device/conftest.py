"""Devices under the validation layer. Any message that a test does not take away fails it."""

import contextlib
import ctypes
import dataclasses
import functools

import numpy as np
import pytest

from gpuq.device import commands
from gpuq.device import queue as queue_module
from gpuq.device.instance import Instance
from gpuq.device.queue import COMPILED
from gpuq.launch.kernel import Kernel

# Debian 12's. It raises false alarms after a wait on the host, and misses planted hazards.
OLD_LAYER = (1, 3, 239)

ADD = """
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { uint x[]; };
layout(push_constant) uniform P { uint amount; };
void main() { x[gl_GlobalInvocationID.x] += amount; }
"""


class Bench:
    """One open device, with shorthands for what the tests do on it."""

    def __init__(self, device, make_shader):
        self.device = device
        self.queue = device.compute[0]
        self._make_shader = make_shader

    def pipeline(self, body=ADD, **options):
        return self.device.create_pipeline(self._make_shader(body, **options))

    def host(self, count):
        """Zeroed host memory, and its words."""
        memory = self.device.allocate(4 * count, host=True)
        words = np.frombuffer((ctypes.c_uint32 * count).from_address(memory.address), "u4")
        words[:] = 0
        return memory, words

    def dispatch(self, pipeline, *ranges, push=b"", groups=1):
        ranges = [r if isinstance(r, tuple) else (r.buffer, 0, r.nbytes) for r in ranges]
        descriptors = b"".join(commands.descriptor(*each) for each in ranges)
        if pipeline.sets is not None:
            descriptors = pipeline.sets.take(descriptors).packed
        return pipeline.header + commands.groups(groups, 1, 1) + descriptors + bytes(push)

    def add(self, pipeline, target, amount):
        return self.dispatch(pipeline, target, push=np.uint32(amount).tobytes())

    def run(self, *parts, marks=0, queue=None):
        queue = queue or self.queue
        submission = queue.submit(b"".join(parts) + commands.BARRIER_END, marks)
        assert queue.wait(submission.tick, 30)
        return queue.release(submission)


@pytest.fixture(scope="session")
def make_shader():
    def make(body=ADD, **options):
        return Kernel(f"#version 450\n{body}", name="sample", **options)._signature

    return make


@pytest.fixture(scope="package")
def _validated():
    heard = []

    def hear(severity, message_id, text):
        heard.append((severity, message_id, text))

    with contextlib.closing(Instance(validation=True, on_message=hear)) as instance:
        yield instance, heard
    assert heard == []


@pytest.fixture
def vulkan(_validated):
    return _validated[0]


@pytest.fixture
def heard(_validated):
    instance, messages = _validated
    yield messages
    left, messages[:] = messages[:], []
    if instance.layer_version <= OLD_LAYER:
        left = [message for message in left if not message[1].startswith("SYNC-")]
    assert left == []


@pytest.fixture
def hears_hazards(vulkan):
    if vulkan.layer_version <= OLD_LAYER:
        pytest.skip("this validation layer is too old to check synchronization")


@pytest.fixture
def narrow(vulkan):
    """The first device's info, less some extensions and features and with other fields changed."""

    def make(*without, **changes):
        info = vulkan.infos[0]
        limits = {name: changes.pop(name) for name in list(changes) if hasattr(info.limits, name)}
        return dataclasses.replace(
            info,
            extensions=tuple(name for name in info.extensions if name not in without),
            features=tuple(name for name in info.features if name not in without),
            limits=dataclasses.replace(info.limits, **limits),
            **changes,
        )

    return make


@pytest.fixture
def open_bench(vulkan, heard, make_shader, tmp_path):
    """Opens a device for this test alone."""
    with contextlib.ExitStack() as opened:

        def make(info=None, **options):
            device = vulkan.open(info or vulkan.infos[0], cache_dir=tmp_path, **options)
            opened.callback(device.close)
            return Bench(device, make_shader)

        yield make


@pytest.fixture(scope="package")
def _benches(_validated, make_shader, tmp_path_factory):
    cache_dir = tmp_path_factory.mktemp("pipelines")

    @functools.cache
    def make(info, _compiled):
        return Bench(_validated[0].open(info, cache_dir=cache_dir), make_shader)

    return make


@pytest.fixture
def shared_bench(_benches, vulkan, heard):
    """Opening a real GPU takes 0.4 s, so tests that leave a device fit for use share it."""
    return lambda info=None: _benches(info or vulkan.infos[0], queue_module.COMPILED)


@pytest.fixture
def bench(shared_bench):
    return shared_bench()


@pytest.fixture(params=["c", "python"])
def either_encoder(request, monkeypatch):
    if request.param == "c" and not COMPILED:
        pytest.skip("the C encoder is not in use")
    monkeypatch.setattr("gpuq.device.queue.COMPILED", request.param == "c")

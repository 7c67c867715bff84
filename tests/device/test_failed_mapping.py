"""A driver may report success for a mapping that failed."""

import subprocess
import sys

import pytest
from support import open_scheduler

import gpuq
from gpuq.device.api import Api, ffi


@pytest.mark.parametrize("address", [-1, 0])
def test_an_impossible_address_is_out_of_memory_and_leaks_nothing(address, monkeypatch):
    invoke = Api.invoke

    def faulty(api, name, *args):
        result = invoke(api, name, *args)
        if name == "vkMapMemory":
            args[-1][0] = ffi.cast("void*", address)
        return result

    with open_scheduler():
        logical = gpuq.devices()[0]._state.open().logical
        alive = set(logical._context._alive)
        with monkeypatch.context() as patch:
            patch.setattr(Api, "invoke", faulty)
            with pytest.raises(gpuq.OutOfMemoryError, match="could not map .*ulimit -v"):
                logical.allocate(4096, host=True)
        assert set(logical._context._alive) == alive
        logical.allocate(4096, host=True).free()


PROGRAM = """
import resource, gpuq

small = gpuq.zeros(4)
gpuq.download(small).result(60)
with open("/proc/self/statm") as file:
    used = int(file.read().split()[0]) * resource.getpagesize()
_, most = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), most))
try:
    gpuq.fill(gpuq.empty(600 << 20, "u1"), 1).result(60)
except gpuq.OutOfMemoryError:
    gpuq.fill(small, 2)
    print(gpuq.download(small).result(60).sum())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_process_outlives_a_buffer_that_its_address_space_cannot_hold(gpu):
    if gpuq.devices()[0].kind != "software":
        pytest.skip("a GPU's own memory takes no addresses")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=100, check=False
    )
    assert (done.returncode, done.stdout.strip()) == (0, "8.0"), done.stderr

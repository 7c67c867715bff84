"""SlangPy, on its Vulkan backend, through the kernel API: that is lighter than its function API."""

from functools import partial

import numpy as np
import slangpy

from .. import measure
from ..case import GRAPH, GROUP, LARGE, REQUEST, SCRATCH, SHADERS, Array, Case, Figures
from ..catalog import BY_HAND, PLAIN

_device = slangpy.Device(
    type=slangpy.DeviceType.vulkan,
    enable_rhi_validation=False,
    enable_hot_reload=False,
    enable_ray_tracing=False,
    enable_cuda_launch_from_gfx=False,
    shader_cache_path=SCRATCH / "slangpy",
)
_module = _device.load_module_from_source("inc", (SHADERS / "inc.slang").read_text())
_kernel = _device.create_compute_kernel(
    _device.link_program([_module], [_module.entry_point("main")])
)


def _storage(words: int) -> slangpy.Buffer:
    zeros = np.zeros(words, np.uint32)
    return _device.create_buffer(data=zeros, usage=slangpy.BufferUsage.unordered_access)


def _readback(words: int) -> slangpy.Buffer:
    return _device.create_buffer(
        size=4 * words,
        usage=slangpy.BufferUsage.copy_destination,
        memory_type=slangpy.MemoryType.read_back,
    )


def _as_array(buffer: slangpy.Buffer) -> Array:
    return np.asarray(buffer.to_numpy()).view(np.uint32)


_x = _storage(GROUP)
_variables = {"x": _x}
_THREADS, _REQUEST_THREADS = slangpy.uint3(GROUP, 1, 1), slangpy.uint3(REQUEST, 1, 1)


def _submit(count: int = 1) -> int:
    encoder = _device.create_command_encoder()
    with encoder.begin_compute_pass() as compute:
        slangpy.ShaderCursor(compute.bind_pipeline(_kernel.pipeline))["x"] = _x
        for _ in range(count):
            compute.dispatch(_THREADS)
    return int(_device.submit_command_buffer(encoder.finish()))


def device_name() -> str:
    return str(_device.info.adapter_name)


def first_result() -> Array:
    _submit()
    return _as_array(_x)


async def _read() -> Array:
    return _as_array(_x)


async def _one_by_one(count: int) -> None:
    for _ in range(count):
        _kernel.dispatch(_THREADS, _variables)
    _device.wait_for_idle()


async def _batched(count: int) -> None:
    _device.wait_for_submit([_submit(size) for size in measure.batch_sizes(count)][-1])


async def _blocking() -> None:
    _device.wait_for_submit(_submit())


async def _polled() -> None:
    await measure.poll(partial(_device.is_submit_finished, _submit()))


_Slot = tuple[Array, slangpy.Buffer, slangpy.Buffer]


async def _run_requests(slots: list[_Slot]) -> None:
    encoder = _device.create_command_encoder()
    for array, buffer, _ in slots:
        encoder.upload_buffer_data(buffer, 0, array)
    for _, buffer, _ in slots:
        _kernel.dispatch(_REQUEST_THREADS, {"x": buffer}, encoder)
    for _, buffer, back in slots:
        encoder.copy_buffer(back, 0, buffer, 0, 4 * REQUEST)
    ticket = _device.submit_command_buffer(encoder.finish())
    await measure.poll(partial(_device.is_submit_finished, ticket))


_batcher = measure.Batcher(_run_requests)


def _request(batched: bool) -> measure.Request:
    buffer, back = _storage(REQUEST), _readback(REQUEST)

    async def request(array: Array) -> Array:
        slot = array, buffer, back
        await (_batcher.add(slot) if batched else _run_requests([slot]))
        return _as_array(back)

    return request


class _Large:
    """Keeps its read-back buffer, which `to_numpy` would make each time."""

    def __init__(self) -> None:
        self._buffer, self._back = _storage(LARGE), _readback(LARGE)

    async def upload(self, array: Array) -> None:
        self._buffer.copy_from_numpy(array)
        _device.wait_for_idle()

    async def download(self) -> Array:
        encoder = _device.create_command_encoder()
        encoder.copy_buffer(self._back, 0, self._buffer, 0, 4 * LARGE)
        _device.wait_for_submit(_device.submit_command_buffer(encoder.finish()))
        return _as_array(self._back)

    async def download_into(self, out: Array) -> None:
        out[:] = await self.download()  # it can only make new arrays


async def _both_ways() -> Figures:
    large = _Large()
    return await measure.transfer("ordinary", large.upload, large.download_into)


async def _into_new() -> Figures:
    large = _Large()
    return await measure.download_new(large.upload, large.download)


CASES = [
    Case("chain", PLAIN, partial(measure.chain, _one_by_one, _read)),
    Case("chain", f"batched {BY_HAND}", partial(measure.chain, _batched, _read)),
    Case("roundtrip", "blocking", partial(measure.roundtrip, _blocking, _read)),
    Case("roundtrip", "polled", partial(measure.roundtrip, _polled, _read)),
    Case("requests", "polled", partial(measure.requests, lambda: _request(batched=False))),
    Case(
        "requests", f"batched {BY_HAND}", partial(measure.requests, lambda: _request(batched=True))
    ),
    Case("replay", "recorded anew", partial(measure.replay, partial(_batched, GRAPH), _read)),
    Case("ordinary", PLAIN, _both_ways),
    Case("new", PLAIN, _into_new),
]

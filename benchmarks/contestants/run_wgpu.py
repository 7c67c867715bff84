"""wgpu-py, on its Vulkan backend."""

import os
from functools import partial

import numpy as np
import wgpu

from .. import measure
from ..case import GRAPH, GROUP, LARGE, REQUEST, SHADERS, TASKS, Array, Case, Figures
from ..catalog import BY_HAND, PLAIN

os.environ.setdefault("WGPU_BACKEND_TYPE", "Vulkan")

_READ = "READ_NOSYNC"  # wgpu's own mode for a buffer just copied to: "READ" adds a submission
_BYTES = 4 * REQUEST

_adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
_device = _adapter.request_device_sync()
_queue = _device.queue
_wait = _device._poll_wait  # private, but the public wait makes a detour through a thread
_pipeline = _device.create_compute_pipeline(
    layout="auto",
    compute={"module": _device.create_shader_module(code=(SHADERS / "inc.wgsl").read_text())},
)


def _storage(words: int) -> wgpu.GPUBuffer:
    return _device.create_buffer(size=4 * words, usage="STORAGE|COPY_SRC|COPY_DST")


def _readback(words: int) -> wgpu.GPUBuffer:
    return _device.create_buffer(size=4 * words, usage="MAP_READ|COPY_DST")


def _bind(buffer: wgpu.GPUBuffer, offset: int = 0, size: int = 0) -> wgpu.GPUBindGroup:
    resource = {"buffer": buffer, "offset": offset, "size": size or buffer.size}
    return _device.create_bind_group(
        layout=_pipeline.get_bind_group_layout(0), entries=[{"binding": 0, "resource": resource}]
    )


_x = _storage(GROUP)
_bound = _bind(_x)


def _encode(bound: wgpu.GPUBindGroup, count: int = 1, groups: int = 1) -> wgpu.GPUCommandEncoder:
    encoder = _device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(_pipeline)
    compute.set_bind_group(0, bound)
    for _ in range(count):
        compute.dispatch_workgroups(groups)
    compute.end()
    return encoder


def _submit(count: int = 1) -> None:
    _queue.submit([_encode(_bound, count).finish()])


def device_name() -> str:
    return str(_adapter.info["device"])


def first_result() -> Array:
    _submit()
    return np.frombuffer(_queue.read_buffer(_x), np.uint32)


async def _read() -> Array:
    return np.frombuffer(_queue.read_buffer(_x), np.uint32)


async def _one_by_one(count: int = 1) -> None:
    for _ in range(count):
        _submit()
    _wait()


async def _batched(count: int) -> None:
    for size in measure.batch_sizes(count):
        _submit(size)
    _wait()


async def _awaited() -> None:
    _submit()
    await _queue.on_submitted_work_done_async()


async def _finish(
    encoder: wgpu.GPUCommandEncoder, buffer: wgpu.GPUBuffer, back: wgpu.GPUBuffer
) -> Array:
    encoder.copy_buffer_to_buffer(buffer, 0, back, 0, buffer.size)
    _queue.submit([encoder.finish()])
    await back.map_async(_READ)
    result = np.frombuffer(back.read_mapped(), np.uint32)
    back.unmap()
    return result


def _request() -> measure.Request:
    buffer, back = _storage(REQUEST), _readback(REQUEST)
    bound = _bind(buffer)

    async def request(array: Array) -> Array:
        _queue.write_buffer(buffer, 0, array)
        return await _finish(_encode(bound, groups=REQUEST // GROUP), buffer, back)

    return request


async def _batched_requests() -> Figures:
    """One upload and one download for a batch, and still a dispatch for each request."""
    slab, back = _storage(TASKS * REQUEST), _readback(TASKS * REQUEST)
    slots = [_bind(slab, index * _BYTES, _BYTES) for index in range(TASKS)]

    async def run(arrays: list[Array]) -> None:
        _queue.write_buffer(slab, 0, np.concatenate(arrays))
        encoder = _device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(_pipeline)
        for bound in slots[: len(arrays)]:
            compute.set_bind_group(0, bound)
            compute.dispatch_workgroups(REQUEST // GROUP)
        compute.end()
        rows = (await _finish(encoder, slab, back)).reshape(TASKS, REQUEST)
        for array, row in zip(arrays, rows, strict=False):
            array[:] = row

    batcher = measure.Batcher(run)

    async def request(array: Array) -> Array:
        await batcher.add(array)
        return array

    return await measure.requests(lambda: request)


class _Large:
    """Keeps its staging buffers, which `write_buffer` and `read_buffer` would make each time."""

    def __init__(self) -> None:
        self._buffer, self._back = _storage(LARGE), _readback(LARGE)
        self._front = _device.create_buffer(size=4 * LARGE, usage="MAP_WRITE|COPY_SRC")

    async def upload(self, array: Array) -> None:
        self._front.map_sync("WRITE")
        self._front.write_mapped(array)
        self._front.unmap()
        self._copy(self._front, self._buffer)
        _wait()

    async def download(self, out: Array) -> Array:
        self._copy(self._buffer, self._back)
        self._back.map_sync(_READ)
        out[:] = np.frombuffer(self._back.read_mapped(copy=False), np.uint32)
        self._back.unmap()
        return out

    @staticmethod
    def _copy(source: wgpu.GPUBuffer, target: wgpu.GPUBuffer) -> None:
        encoder = _device.create_command_encoder()
        encoder.copy_buffer_to_buffer(source, 0, target, 0, source.size)
        _queue.submit([encoder.finish()])


async def _both_ways() -> Figures:
    large = _Large()
    return await measure.transfer("ordinary", large.upload, large.download)


async def _into_new() -> Figures:
    large = _Large()
    return await measure.download_new(large.upload, lambda: large.download(measure.ordinary(LARGE)))


CASES = [
    Case("chain", PLAIN, partial(measure.chain, _one_by_one, _read)),
    Case("chain", f"batched {BY_HAND}", partial(measure.chain, _batched, _read)),
    Case("roundtrip", PLAIN, partial(measure.roundtrip, _awaited, _read)),
    Case("roundtrip", "blocking", partial(measure.roundtrip, _one_by_one, _read)),
    Case("requests", PLAIN, partial(measure.requests, _request)),
    Case("requests", f"batched {BY_HAND}", _batched_requests),
    Case("replay", "recorded anew", partial(measure.replay, partial(_batched, GRAPH), _read)),
    Case("ordinary", PLAIN, _both_ways),
    Case("new", PLAIN, _into_new),
]

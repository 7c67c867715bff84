"""PyTorch, on CUDA. It works on int32, having no unsigned addition; the bits are the same."""

import asyncio
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from .. import measure
from ..case import GROUP, LARGE, REQUEST, Array, Case, Figures, MissingError
from ..catalog import BY_HAND, PLAIN

_CHUNK = LARGE // 16  # words staged at a time

if not torch.cuda.is_available():
    raise MissingError("torch finds no CUDA device")

torch.set_grad_enabled(False)
_stream = torch.cuda.current_stream()
_x = torch.zeros(GROUP, dtype=torch.int32, device="cuda")


def _as_array(tensor: torch.Tensor) -> Array:
    return np.asarray(tensor.numpy()).view(np.uint32)


def _as_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.view(np.int32))


def _on_device(words: int) -> torch.Tensor:
    return torch.empty(words, dtype=torch.int32, device="cuda")


def _pinned(words: int) -> torch.Tensor:
    """From torch's pool of pinned memory, which takes it back when the tensor goes."""
    return torch.empty(words, dtype=torch.int32, pin_memory=True)


def device_name() -> str:
    return str(torch.cuda.get_device_name())


def first_result() -> Array:
    return _as_array(_x.add_(1).cpu())


async def _read(tensor: torch.Tensor = _x) -> Array:
    return _as_array(tensor.cpu())


async def _launch(count: int = 1) -> None:
    for _ in range(count):
        _x.add_(1)
    _stream.synchronize()


async def _polled() -> None:
    _x.add_(1)
    await measure.poll(_stream.query)


async def _threaded() -> None:
    _x.add_(1)
    await asyncio.to_thread(_stream.synchronize)


def _request() -> measure.Request:
    """All tasks share one stream, since switching streams costs more than it gains."""
    host, device, event = _pinned(REQUEST), _on_device(REQUEST), torch.cuda.Event()
    view = _as_array(host)

    async def request(array: Array) -> Array:
        view[:] = array
        host.copy_(device.copy_(host, non_blocking=True).add_(1), non_blocking=True)
        event.record(_stream)
        await measure.poll(event.query)
        return view.copy()

    return request


async def _upload(device: torch.Tensor, array: Array) -> None:
    device.copy_(_as_tensor(array))
    _stream.synchronize()


async def _both_ways(workload: str, allocate: Callable[[int], Array]) -> Figures:
    device = _on_device(LARGE)

    async def download(out: Array) -> None:
        _as_tensor(out).copy_(device)

    return await measure.transfer(workload, partial(_upload, device), download, allocate)


async def _staged() -> Figures:
    """torch copies between host tensors on all cores, while the bus carries another chunk."""
    chunks = _on_device(LARGE).split(_CHUNK)
    stages = _pinned(LARGE).split(_CHUNK)
    events = [torch.cuda.Event() for _ in chunks]

    async def upload(array: Array) -> None:
        for part, stage, chunk in zip(_as_tensor(array).split(_CHUNK), stages, chunks, strict=True):
            chunk.copy_(stage.copy_(part), non_blocking=True)
        _stream.synchronize()

    async def download(out: Array) -> None:
        for stage, chunk, event in zip(stages, chunks, events, strict=True):
            stage.copy_(chunk, non_blocking=True)
            event.record(_stream)
        for part, stage, event in zip(_as_tensor(out).split(_CHUNK), stages, events, strict=True):
            event.synchronize()
            part.copy_(stage)

    return await measure.transfer("ordinary", upload, download)


async def _into_new(pinned: bool) -> Figures:
    device = _on_device(LARGE)

    async def download() -> Array:
        return _as_array(_pinned(LARGE).copy_(device) if pinned else device.cpu())

    return await measure.download_new(partial(_upload, device), download)


CASES = [
    Case("chain", PLAIN, partial(measure.chain, _launch, _read)),
    Case("roundtrip", "blocking", partial(measure.roundtrip, _launch, _read)),
    Case("roundtrip", "polled", partial(measure.roundtrip, _polled, _read)),
    Case("roundtrip", "in a thread", partial(measure.roundtrip, _threaded, _read)),
    Case("requests", "polled", partial(measure.requests, _request)),
    Case("ordinary", PLAIN, partial(_both_ways, "ordinary", measure.ordinary)),
    Case("ordinary", f"staged {BY_HAND}", _staged),
    Case("new", PLAIN, partial(_into_new, pinned=False)),
    Case("new", f"pinned {BY_HAND}", partial(_into_new, pinned=True)),
    Case("pinned", PLAIN, partial(_both_ways, "pinned", lambda words: _as_array(_pinned(words)))),
]

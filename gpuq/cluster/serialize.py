"""Pickling for another machine: with the data of buffers, and the code of the user's functions.

Packing and unpacking block, so they belong on a thread unless they are known to be small.
"""

from __future__ import annotations

import functools
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import numpy as np

from gpuq.cluster import reducers
from gpuq.data.buffer import Buffer
from gpuq.data.image import Image
from gpuq.data.overlaps import overlapping
from gpuq.data.strides import row_major
from gpuq.data.transfers import asarray, download, upload
from gpuq.graph.graph import Graph
from gpuq.memory.raw import Array
from gpuq.runtime.handles import Device, Job, Stream
from gpuq.runtime.scheduler import Scheduler
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.jobs.operands import Span

# Unpickling this much takes about as long as handing it to a thread.
_SMALL_BYTES = 16 << 10
_BYTE = np.dtype("u1")


class _View(NamedTuple):
    """A buffer or an image, as a part of one of a payload's blocks."""

    block: int
    first: int  # the offset of the element at index 0
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    normalized: bool | None  # None for a buffer


class Payload:
    """A pickle, and the bytes that it refers to. Not a tuple, which Dask would take apart."""

    def __init__(
        self, code: bytes, arrays: list[Array], views: list[_View], blocks: list[Array]
    ) -> None:
        self.code = code
        self.arrays = arrays  # those of the host
        self.views = views
        self.blocks = blocks  # those of devices

    @property
    def nbytes(self) -> int:
        return len(self.code) + sum(array.nbytes for array in (*self.arrays, *self.blocks))

    @property
    def small(self) -> bool:
        return not self.blocks and self.nbytes <= _SMALL_BYTES


class Classes:
    """The classes of one call that have travelled whole, such as those of `__main__`.

    They come back by number. Coming back whole, a class would have its methods replaced by copies
    that no longer see their module's globals.
    """

    def __init__(self) -> None:
        self.numbers: dict[type, int] = {}  # of those that the other side is sure to have
        self.by_number: dict[int, type] = {}


class Unpacked(NamedTuple):
    value: Any
    held: list[Buffer]
    """All of its device memory."""


def pack(value: object, classes: Classes, *, lasting: bool = False) -> Payload:
    """A snapshot of `value`. A `lasting` payload is sure to be unpacked before any later one."""
    file = io.BytesIO()
    arrays: list[Array] = []
    pickler = _Pickler(file, classes, lambda raw: arrays.append(np.array(raw.raw(), _BYTE)))
    pickler.dump(value)
    whole = {id(kind): kind for kind in pickler.whole}
    pickler.dump(whole)  # the pickler remembers them, so this adds only references
    classes.by_number.update(whole)
    if lasting:
        classes.numbers.update({kind: number for number, kind in whole.items()})
    return Payload(file.getvalue(), arrays, *_fetch(pickler.found))


def unpack(
    payload: Payload, classes: Classes, *, learn: bool = False, read_only: bool = False
) -> Unpacked:
    """The value, with its buffers on the active device. The payload stays as it is.

    With `learn`, the classes in it go back by number.
    """
    held: list[Buffer] = []

    @functools.cache
    def block(number: int) -> Buffer:
        held.append(asarray(payload.blocks[number]))
        return held[-1]

    def device_data(number: int) -> Buffer | Image:
        view = payload.views[number]
        if view.normalized is None:
            return block(view.block)._strided(view.first, view.shape, view.strides, view.dtype)
        image = Image(view.shape, view.dtype, normalized=view.normalized)
        held.append(image._texels)
        return upload(payload.blocks[view.block].view(view.dtype), out=image).result()

    arrays = [memoryview(a).toreadonly() if read_only else a.copy() for a in payload.arrays]
    unpickler = _Unpickler(io.BytesIO(payload.code), buffers=arrays)
    unpickler.stand_ins = {"_device_data": device_data, "_class": classes.by_number.__getitem__}
    value, whole = unpickler.load(), unpickler.load()
    if learn:
        classes.by_number.update(whole)
        classes.numbers.update({kind: number for number, kind in whole.items()})
    return Unpacked(value, held)


def _device_data(number: int) -> NoReturn:
    raise pickle.UnpicklingError("Only `unpack` reads this pickle.")


def _class(number: int) -> NoReturn:
    raise pickle.UnpicklingError("Only `unpack` reads this pickle.")


class _Unpickler(pickle.Unpickler):
    stand_ins: dict[str, Callable[[int], object]]

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__:
            return self.stand_ins[name]
        return super().find_class(module, name)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, file: io.BytesIO, classes: Classes, take: Callable[[pickle.PickleBuffer], None]
    ) -> None:
        super().__init__(file, protocol=5, buffer_callback=take)
        self.classes = classes
        self.found: list[Buffer | Image] = []
        self.whole: list[type] = []

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Buffer | Image):
            self.found.append(value)
            return _device_data, (len(self.found) - 1,)
        if isinstance(value, Device | Stream | Scheduler | Job):
            raise TypeError(f"{value!r} has no meaning in another process")
        if isinstance(value, Graph):
            raise TypeError("a graph stays where it was recorded, unlike a @gpuq.recorded function")
        if isinstance(value, BaseException):
            return reducers.reduce_error(value)
        if isinstance(value, types.TracebackType):
            return reducers.reduce_traceback(value)
        if isinstance(value, types.CodeType):  # cloudpickle drops its file's name from tracebacks
            return reducers.reduce_code(value)
        if isinstance(value, type) and value in self.classes.numbers:
            return _class, (self.classes.numbers[value],)
        if isinstance(value, reducers.CACHED_FUNCTION) and reducers.is_users(value.__module__):
            return reducers.reduce_cached(value)
        if isinstance(value, types.FunctionType) and reducers.is_users(value.__module__):
            value = reducers.nameless(value)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.whole.append(value)
        return reduced


def _fetch(found: list[Buffer | Image]) -> tuple[list[_View], list[Array]]:
    """Download the bytes in view, each once. Views that overlap share a block, as they did."""
    buffers = [each._texels if isinstance(each, Image) else each for each in found]
    bounds = [(each._span.lo, each._span.hi) for each in buffers]
    by_resource: dict[Resource, list[int]] = {}
    for number, buffer in enumerate(buffers):
        by_resource.setdefault(buffer._span.resource, []).append(number)

    views: dict[int, _View] = {}
    jobs: list[Job[Array]] = []
    for numbers in by_resource.values():
        for start, end, group in overlapping(numbers, bounds.__getitem__):
            block = buffers[group[0]]
            alone = len(group) == 1 and block._strides is not None  # so its gaps need not travel
            for number in group:
                buffer, origin = buffers[number], found[number]
                normalized = origin._form.format.normalized if isinstance(origin, Image) else None
                first, strides = buffer._first() - start, buffer.strides
                if alone:
                    first, strides = 0, row_major(buffer.shape, buffer.dtype.itemsize)
                views[number] = _View(
                    len(jobs), first, buffer.shape, strides, buffer.dtype, normalized
                )
            if not alone:
                block = block._alias(Span(block._span.resource, start, end), (end - start,), _BYTE)
            jobs.append(download(block))
    blocks = [job.result().reshape(-1).view(_BYTE) for job in jobs]
    return [views[number] for number in range(len(found))], blocks

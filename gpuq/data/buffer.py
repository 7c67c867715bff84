"""The public Buffer."""

from __future__ import annotations

import numbers
import operator
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from gpuq._errors import ArgumentError, OutOfMemoryError, UnsupportedError
from gpuq._warn import size_text
from gpuq._wording import ARRAY_HABITS, COMPUTE, DOWNLOAD, no_attribute, not_made_by_hand, shown
from gpuq.data.checks import to_dtype
from gpuq.runtime.context import current
from gpuq.runtime.handles import Device
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.future import until_deadline
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.engine import engine_of
from gpuq.scheduler.jobs.dispatch import PinAddress
from gpuq.scheduler.jobs.operands import READ, Span
from gpuq.scheduler.jobs.routing import copy_job


class BufferIndexError(ArgumentError, IndexError):
    """So that iterating over a buffer ends."""


class Buffer:
    """An array on a GPU, made by `empty`, `zeros`, `asarray` or `upload`.

        buffer = gpuq.zeros((2, 3), "float32")
        gpuq.fill(buffer[1], 7)
        assert (await gpuq.download(buffer)).sum() == 21

    Indexing gives contiguous views (`b[i]`, `b[i:j]`, `b[l, 0, i:j]`), which share its memory and
    are tracked by byte range. It has no arithmetic and no item assignment: jobs change it, such as
    those of `dispatch`, `fill`, `copy` and `gpuq.ops`. The memory goes back to the pool once the
    buffer and its views are dropped and their jobs are done.
    """

    def __init__(
        self, span: Any = None, shape: Any = None, dtype: Any = None, base: Buffer | None = None
    ) -> None:
        if not isinstance(span, Span):
            raise not_made_by_hand("Buffer", "Use gpuq.asarray(array) or gpuq.zeros(shape, dtype).")
        self._span: Span = span
        self._shape: tuple[int, ...] = shape
        self._dtype: np.dtype[Any] = dtype
        self._base = base  # keeps the buffer that owns the memory alive
        self._owns = base is None

    def __del__(self) -> None:
        if getattr(self, "_owns", False):
            resource = self._span.resource
            resource.orphaned = True
            resource.home.monitor.drop(resource)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length along each axis."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type, in native byte order."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self._span.hi - self._span.lo

    @property
    def device(self) -> Device:
        """Where it was made. This never changes, though its data follows jobs to other devices."""
        return self._span.resource.home.handle  # type: ignore[no-any-return]

    @property
    def address(self) -> int:
        """Where kernels on its own device find it. List it in `reads` or `writes` of their jobs.

        From the first call until it is freed, the buffer keeps its memory there and cannot spill.
        That call may block while the memory is found.
        """
        resource = self._span.resource
        check_addressable(resource.home)
        resource.home.monitor.check_open()
        opened = resource.home.open()
        replica = resource.find(opened.memory, 0, resource.nbytes)
        if replica is not None and replica.fixed and not resource.freed:
            return self._span.device_address(opened.memory)
        job = PinAddress(opened, "address", [Span(resource, 0, 0)], (READ,))
        pinned = until_deadline(engine_of(resource.home).enqueue(job, None, None), None)
        return pinned.result() + self._span.lo  # type: ignore[no-any-return]

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("A 0-d buffer has no len().")
        return self._shape[0]

    def __getitem__(self, key: Any) -> Buffer:
        keys = key if isinstance(key, tuple) else (key,)
        if keys and keys[-1] is Ellipsis:
            keys = keys[:-1]
        if len(keys) > len(self._shape):
            raise BufferIndexError(
                f"[{_spelt(keys)}] has too many indices for shape {self._shape}."
            )
        start, gapped = 0, False
        shape: list[int] = []
        for axis, length in enumerate(self._shape):
            index = keys[axis] if axis < len(keys) else _ALL
            first, count, dense = _pick(index, length, axis)
            gapped = gapped or not dense or (count != length and prod(shape) > 1)
            start = start * length + first
            if isinstance(index, slice):
                shape.append(count)
        nbytes = prod(shape) * self._dtype.itemsize
        if gapped and nbytes:
            raise ArgumentError(
                f"[{_spelt(keys)}] of shape {self._shape} is not contiguous, and a view must be. "
                "Index the leading axes and slice one without a step, or download it first."
            )
        lo = self._span.lo + (start * self._dtype.itemsize if nbytes else 0)
        return self._alias(Span(self._span.resource, lo, lo + nbytes), tuple(shape), self._dtype)

    def view(self, dtype: Any) -> Buffer:
        """The same bytes as another type. As in numpy, the last axis takes up a change of size."""
        element, shape = to_dtype(dtype), self._shape
        if element != np.dtype(dtype):
            raise ArgumentError(
                f"A buffer is in native byte order, so it cannot be viewed as {np.dtype(dtype)}. "
                "Download it, and view the array."
            )
        if element.itemsize != self._dtype.itemsize:
            row = shape[-1] * self._dtype.itemsize if shape else 1
            if not shape or row % element.itemsize:
                raise ArgumentError(
                    f"{self!r} cannot be viewed as {element}: its last axis is not a whole number "
                    f"of {element.itemsize}-byte elements. Reshape or slice it first."
                )
            shape = (*shape[:-1], row // element.itemsize)
        return self._alias(self._span, shape + element.shape, element.base)

    def reshape(self, *shape: Any) -> Buffer:
        """The same elements in another shape. One length may be -1."""
        try:
            lengths = np.empty(self._shape, _NOTHING).reshape(*shape).shape
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{self!r} cannot take that shape: {error}.") from None
        return self._alias(self._span, lengths, self._dtype)

    def to(self, device: Device | int) -> Buffer:
        """A new buffer on `device`, with what this one holds at this point in the order."""
        context = current()
        home = context.choose_device(device, self._span.resource.home)
        result = allocate(self._shape, self._dtype, home, context.scope)
        context.submit(copy_job(home.open(), "copy", self._span, result._span))
        return result

    def free(self) -> None:
        """Give the memory back once pending jobs are done. Later uses raise ClosedError."""
        resource = self._span.resource
        if self.nbytes != resource.nbytes:
            raise ArgumentError(
                f"{self!r} is a part of a larger buffer, and cannot be freed alone. Free the whole."
            )
        if resource.keepers and current().capturing() is not None:
            resource.orphaned = True  # the recording needs it, and frees it in the end
            return
        resource.freed = True
        resource.home.monitor.drop(resource)

    def _alias(self, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        return Buffer(span, shape, dtype, self if self._base is None else self._base)

    def __repr__(self) -> str:
        freed = ", freed" if self._span.resource.freed else ""
        return f"<Buffer {self._shape} {self._dtype} on device {self.device.index}{freed}>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise _on_device("an array")

    def __bool__(self) -> bool:
        raise _on_device("a truth value")

    def __float__(self) -> float:
        raise _on_device("a number")

    def __int__(self) -> int:
        raise _on_device("a number")

    def __reduce__(self) -> NoReturn:
        raise _on_device("a copy or a pickle")

    if not TYPE_CHECKING:  # so that a type checker still refuses these

        def __getattr__(self, name):
            raise no_attribute("'Buffer' object", name, ARRAY_HABITS)

        def __setitem__(self, key, value):
            raise TypeError(
                "A Buffer's data is on the GPU, so its items cannot be assigned. Use "
                "gpuq.fill(buffer[i:j], value), or gpuq.upload(array, out=buffer[i:j])."
            )

        def __contains__(self, value):
            raise _on_device("an array to search")

        def __hash__(self):  # a compiled class with any comparison would have none
            return object.__hash__(self)

        def __lt__(self, other):
            return _no_operator("<", other)

        def __gt__(self, other):
            return _no_operator(">", other)

        def __add__(self, other):
            return _no_operator("+", other)

        def __radd__(self, other):
            return _no_operator("+", other)

        def __sub__(self, other):
            return _no_operator("-", other)

        def __rsub__(self, other):
            return _no_operator("-", other)

        def __mul__(self, other):
            return _no_operator("*", other)

        def __rmul__(self, other):
            return _no_operator("*", other)

        def __truediv__(self, other):
            return _no_operator("/", other)

        def __matmul__(self, other):
            return _no_operator("@", other, "Use gpuq.ops.matmul(a, b).")


_ALL = slice(None)
_BYTE = np.dtype(np.uint8)
_NOTHING = np.dtype([])  # arrays of it have a shape, and take no memory


def allocate(
    shape: tuple[int, ...], dtype: np.dtype[Any], home: DeviceState, scope: ScopeState | None
) -> Buffer:
    """A new buffer. It takes no device memory until a job needs it."""
    return Buffer(new_span(prod(shape) * dtype.itemsize, home, scope), shape, dtype, None)


def temporary(home: DeviceState, nbytes: int) -> Buffer:
    """A buffer for one call's own use. Keep it until its jobs are queued."""
    span = new_span(nbytes, home, None)
    span.resource.private = True
    return Buffer(span, (nbytes,), _BYTE, None)


def new_span(nbytes: int, home: DeviceState, scope: ScopeState | None) -> Span:
    home.monitor.check_open()
    if nbytes > home.monitor.capacity:
        raise OutOfMemoryError(
            f"A buffer of {size_text(nbytes)} cannot fit: the devices and the host hold "
            f"{size_text(home.monitor.capacity)} between them. Work on the data in parts."
        )
    return Span(Resource(nbytes, home, None if scope is None else scope.active()), 0, nbytes)


def check_addressable(device: DeviceState) -> None:
    if "bufferDeviceAddress" not in device.info.features:
        raise UnsupportedError(
            f"{device} lacks bufferDeviceAddress, so its buffers have no address. Bind them."
        )


def _pick(index: Any, length: int, axis: int) -> tuple[int, int, bool]:
    """The first element that `index` takes of an axis, how many, and whether they are adjacent."""
    try:
        if isinstance(index, slice):
            taken = range(*index.indices(length))
            return taken.start, len(taken), taken.step == 1 or len(taken) < 2
        if not isinstance(index, bool):
            position = operator.index(index)
            if -length <= position < length:
                return position % length, 1, True
    except (TypeError, ValueError):
        pass
    raise BufferIndexError(
        f"Axis {axis}, of length {length}, cannot be indexed by {_spelt((index,))}. "
        "Give an int within it, or a slice."
    )


def _spelt(keys: tuple[Any, ...]) -> str:
    """The indices as they are written between brackets."""
    texts = []
    for key in keys:
        if isinstance(key, slice):
            ends = ["" if end is None else str(end) for end in (key.start, key.stop, key.step)]
            texts.append(":".join(ends).removesuffix(":"))
        elif key is Ellipsis:
            texts.append("...")
        else:
            texts.append(str(key) if isinstance(key, numbers.Number) else shown(key))
    return ", ".join(texts)


def _no_operator(symbol: str, other: object, way_out: str = COMPUTE) -> Any:
    if isinstance(other, (Buffer, numbers.Number, np.ndarray)):
        raise TypeError(f"A Buffer has no operator {symbol}. {way_out}")
    return NotImplemented  # a class of the user's may have one that takes buffers


def _on_device(what: str) -> TypeError:
    return TypeError(f"A Buffer's data is on the GPU, so it cannot become {what}. {DOWNLOAD}")

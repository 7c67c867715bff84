"""Working beside an application's own Vulkan code. `Scheduler.adopt` is the other way round.

Handles come out as ints, and go in as ints or as values of cffi or ctypes. gpuq cannot check that
one is alive: as in Vulkan itself, a wrong handle can crash the process.
"""

from __future__ import annotations

import contextvars
import inspect
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any

from gpuq._errors import ArgumentError
from gpuq._signals import uninterrupted
from gpuq.data.buffer import Buffer
from gpuq.data.checks import misplaced, to_layout
from gpuq.device.adoption import to_handle
from gpuq.device.api import as_int
from gpuq.device.features import enabled_extensions, enabled_features
from gpuq.device.instance import API_VERSION
from gpuq.launch.affinity import choose_device
from gpuq.launch.dependencies import follow, listed_uses
from gpuq.runtime.context import current
from gpuq.runtime.scheduler import resolve
from gpuq.scheduler.core.lock import check_may_wait
from gpuq.scheduler.jobs.external import CallbackJob, ExternalResource
from gpuq.scheduler.jobs.operands import Span

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpuq.device.relay import Lock
    from gpuq.runtime.handles import Device, Job

__all__ = ["Handles", "Recording", "handles", "record", "wrap"]


def __dir__() -> list[str]:
    return __all__


@dataclass(frozen=True, kw_only=True)
class Handles:
    """The Vulkan objects behind a device. They are alive until its scheduler closes.

    Attributes:
        queue_family: That of `queue`, and of the command buffers that `record` gives.
        queue_families: All that gpuq uses. If there are several, a buffer to `wrap` must be shared
            among them.
        lock: Hold it to use `queue`, or to call vkDeviceWaitIdle. Never wait for a job meanwhile.
        extensions: The device's extensions that gpuq knows to be enabled.
        features: The same for its features, by the names of their fields.
    """

    instance: int
    physical_device: int
    device: int
    queue: int
    queue_family: int
    queue_families: tuple[int, ...]
    lock: Lock
    get_instance_proc_addr: int
    api_version: tuple[int, int]
    extensions: tuple[str, ...] = field(repr=False)
    features: tuple[str, ...] = field(repr=False)


@uninterrupted
def handles(device: Device | int | None = None) -> Handles:
    """Open `device`, by default the active one, and start sharing it with the caller.

    Destroy whatever you make on it before its scheduler closes.
    """
    logical = resolve(device).open().logical
    info, queue = logical.info, logical.compute[0]
    return Handles(
        instance=as_int(logical.instance.owner),
        physical_device=as_int(logical.physical),
        device=as_int(logical.context.device),
        queue=as_int(queue.handle),
        queue_family=queue.family,
        queue_families=tuple(sorted({each.family for each in logical.compute + logical.transfer})),
        lock=logical.share(),
        get_instance_proc_addr=as_int(logical.instance.get_address),
        api_version=min(info.api_version[:2], API_VERSION),
        extensions=tuple(sorted(enabled_extensions(info))),
        features=tuple(sorted(enabled_features(info))),
    )


@uninterrupted
def wrap(
    buffer: object,
    shape: int | Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    offset: int = 0,
    device: Device | int | None = None,
) -> Buffer:
    """A Buffer over the bytes from `offset` on of the VkBuffer `buffer`, which is on `device`.

    gpuq never frees, moves or spills it, and other devices can only read it. It needs memory
    bound, and the usages STORAGE_BUFFER, TRANSFER_SRC and TRANSFER_DST. While a job on it or on any
    of its views is pending, keep it alive and leave it alone.
    """
    handle = to_handle("wrap: the buffer", buffer, "VkBuffer")
    lengths, element = to_layout(shape, dtype)
    nbytes, state = prod(lengths) * element.itemsize, resolve(device)
    limits = state.info.limits
    alignment = max(4, limits.storage_alignment, limits.uniform_alignment, limits.texel_alignment)
    if not isinstance(offset, numbers.Integral) or offset < 0 or offset % alignment:
        raise ArgumentError(
            f"wrap: offset is {offset!r}, but on {state} must be 0 or a positive multiple of "
            f"{alignment}. Wrap from an earlier byte, and take a view."
        )
    opened, start = state.open(), int(offset)
    context = opened.logical.context
    with context.gate:
        # Vulkan does not tell a buffer's size. This is never less, and seldom much more.
        most = context.get("vkGetBufferMemoryRequirements", "VkMemoryRequirements", handle).size
    if not nbytes or start + nbytes > most:
        raise ArgumentError(
            f"wrap: {lengths} {element} at offset {start} is bytes {start} to {start + nbytes}, "
            f"but must be at least 1 of the VkBuffer's {most} or fewer. Check the shape and dtype."
        )
    opened.logical.share()
    resource = ExternalResource(opened, as_int(handle), start, nbytes)
    check_may_wait()
    state.monitor.locked(None)  # dropped buffers let go of their bytes first
    if not state.monitor.locked(resource.attach):
        state.monitor.check_open()
        raise ArgumentError(
            f"wrap: some of bytes {start} to {start + nbytes} of this VkBuffer are wrapped "
            "already, and jobs on the two would not be ordered. Use views of the first Buffer, or "
            ".free() it and await its jobs."
        )
    return Buffer(Span(resource, 0, nbytes), lengths, element, None)


class Recording:
    """What the callback of `record` is given. It is good only during that call."""

    __slots__ = ("_command_buffer", "_locations")

    def __init__(self, command_buffer: int, locations: list[tuple[Span, tuple[int, int]]]) -> None:
        self._command_buffer = command_buffer
        self._locations: dict[object, list[tuple[Span, tuple[int, int]]]] | None = {}
        for span, location in locations:
            self._locations.setdefault(span.resource, []).append((span, location))

    @property
    def command_buffer(self) -> int:
        """A primary VkCommandBuffer with nothing bound. gpuq begins, ends and submits it."""
        self._declared()
        return self._command_buffer

    def locate(self, buffer: Buffer) -> tuple[int, int]:
        """The VkBuffer and byte offset of a buffer in `reads` or `writes`, or of a view of one."""
        if not isinstance(buffer, Buffer):
            raise misplaced("locate: the argument", buffer, "a Buffer")
        if buffer._strides is not None:
            raise ArgumentError(
                f"locate: {buffer!r} is not contiguous, so an offset does not say where its "
                "elements are. Locate the buffer that it is a view of, or use a .copy() of it."
            )
        wanted = buffer._span
        for span, (handle, offset) in self._declared().get(wanted.resource, ()):
            if span.lo <= wanted.lo and wanted.hi <= span.hi:
                return handle, offset + wanted.lo - span.lo
        raise ArgumentError(
            f"locate: {buffer!r} is not within a buffer that the job declared. "
            "Add it to reads= or writes=."
        )

    def _declared(self) -> dict[object, list[tuple[Span, tuple[int, int]]]]:
        if self._locations is None:
            raise ArgumentError("This Recording has ended. Use it only inside its callback.")
        return self._locations


def record(
    callback: Callable[[Recording], object],
    /,
    *,
    reads: Iterable[Buffer] = (),
    writes: Iterable[Buffer] = (),
    device: Device | int | None = None,
    name: str | None = None,
    after: Iterable[Job[Any]] = (),
) -> Job[None]:
    """A job that runs whatever commands `callback` records. The keywords are those of `dispatch`.

    `callback` is called on a thread of gpuq's when the job's turn has come, and never if the job is
    cancelled or its inputs are spoiled. gpuq puts a full barrier before and after its commands. If
    it raises, none of them run, and the job fails with a GpuqError whose cause is that exception.
    """
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        raise misplaced("record: the callback", callback, "a function that is not async")
    if name is None:
        name = str(getattr(callback, "__name__", "record"))
    elif not isinstance(name, str):
        raise misplaced("record: name=", name, "a str")
    uses, context = listed_uses(name, reads, writes), current()
    spans = [span for span, _ in uses]
    label = f"{name}: a buffer in reads= or writes="
    state = choose_device(context, device, [(label, span.resource.home, how) for span, how in uses])
    variables = contextvars.copy_context()

    def call(command_buffer: int, locations: list[tuple[int, int]]) -> None:
        recording = Recording(command_buffer, list(zip(spans, locations, strict=True)))
        try:
            result = variables.run(callback, recording)
        finally:
            recording._locations = None
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            result.close()
            raise ArgumentError(
                f"It returned a {type(result).__name__}, which gpuq does not run. Record the "
                "commands before it returns."
            )

    job = CallbackJob(state.open(), name, spans, tuple(access for _, access in uses), call)
    follow(job, after, context)
    return context.submit(job)

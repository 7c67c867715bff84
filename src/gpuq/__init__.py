"""An async job scheduler for GPU work, on Vulkan.

Results are those of running the jobs one at a time in the order of the calls. Start with
`help(gpuq.dispatch)`, which has a whole program.

Kernels: Kernel, dispatch, tune, and gpuq.ops for those that everyone needs.
Data: Buffer, Image, empty, zeros, asarray, upload, download, copy, fill, pinned.
Waiting: Job, synchronize, scope.
Many items and requests: map, imap, batched, and gpuq.cluster for many machines.
Repeated work: record, recorded.
Devices: devices, use, configure, Scheduler, stats, and gpuq.vulkan for your own Vulkan code.
"""

import typing as _typing

from gpuq._batched import batched
from gpuq._buffer import Buffer
from gpuq._device import DeviceInfo
from gpuq._dispatch import dispatch
from gpuq._dispatch import prepare as _prepare
from gpuq._errors import (
    ArgumentError,
    ClosedError,
    DependencyError,
    DeviceLostError,
    GpuqError,
    JobCancelledError,
    NoDeviceError,
    OutOfMemoryError,
    ShaderError,
    UnsupportedError,
)
from gpuq._handles import Device, Job, Stream
from gpuq._image import Image
from gpuq._kernel import Kernel
from gpuq._map import imap, map
from gpuq._record import Graph, record
from gpuq._recorded import recorded
from gpuq._runtime import (
    Scheduler,
    configure,
    current_device,
    current_stream,
    devices,
    synchronize,
    use,
)
from gpuq._scope import scope
from gpuq._stats import Stats, stats, trim
from gpuq._transfers import (
    asarray,
    copy,
    download,
    empty,
    empty_like,
    fill,
    pinned,
    upload,
    zeros,
    zeros_like,
)
from gpuq._tuning import tune

Kernel._prepare = _prepare

if _typing.TYPE_CHECKING:
    from gpuq import cluster as cluster
    from gpuq import ops as ops
    from gpuq import vulkan as vulkan
else:

    def __getattr__(name):
        if name not in ("cluster", "ops", "vulkan"):
            from gpuq._wording import MODULE_HABITS, no_attribute

            raise no_attribute("module 'gpuq'", name, MODULE_HABITS)
        import importlib

        return importlib.import_module(f"gpuq.{name}")


__all__ = [
    "ArgumentError",
    "Buffer",
    "ClosedError",
    "DependencyError",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "GpuqError",
    "Graph",
    "Image",
    "Job",
    "JobCancelledError",
    "Kernel",
    "NoDeviceError",
    "OutOfMemoryError",
    "Scheduler",
    "ShaderError",
    "Stats",
    "Stream",
    "UnsupportedError",
    "asarray",
    "batched",
    "configure",
    "copy",
    "current_device",
    "current_stream",
    "devices",
    "dispatch",
    "download",
    "empty",
    "empty_like",
    "fill",
    "imap",
    "map",
    "pinned",
    "record",
    "recorded",
    "scope",
    "stats",
    "synchronize",
    "trim",
    "tune",
    "upload",
    "use",
    "zeros",
    "zeros_like",
]

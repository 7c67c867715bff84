"""The Vulkan layer: devices, raw memory, pipelines and queues. It has no policy and no async.

A packed batch goes down (see `commands`), and a timeline value and timestamps come back.
Importing this package needs no Vulkan loader, and loads no cffi.
"""

from gpuq._device import commands
from gpuq._device.device import LogicalDevice
from gpuq._device.formats import FORMATS, Format
from gpuq._device.images import ImageForm, Texture
from gpuq._device.info import DeviceInfo, Limits
from gpuq._device.instance import Instance
from gpuq._device.memory import Memory
from gpuq._device.pipeline import Pipeline
from gpuq._device.queue import COMPILED, Queue, Submission
from gpuq._device.selection import Selection, select, software_notice
from gpuq._device.support import Shader, check_support, pushes_descriptors

__all__ = [
    "COMPILED",
    "FORMATS",
    "DeviceInfo",
    "Format",
    "ImageForm",
    "Instance",
    "Limits",
    "LogicalDevice",
    "Memory",
    "Pipeline",
    "Queue",
    "Selection",
    "Shader",
    "Submission",
    "Texture",
    "check_support",
    "commands",
    "pushes_descriptors",
    "select",
    "software_notice",
]

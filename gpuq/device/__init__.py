"""The Vulkan layer: devices, raw memory, pipelines and queues. It has no policy and no async.

A packed batch goes down (see `commands`), and a timeline value and timestamps come back.
Importing this package needs no Vulkan loader, and loads no cffi.
"""

from gpuq.device import commands
from gpuq.device.device import LogicalDevice
from gpuq.device.formats import FORMATS, Format
from gpuq.device.images import ImageForm, Texture
from gpuq.device.info import DeviceInfo, Limits
from gpuq.device.instance import Instance
from gpuq.device.memory import Allocation
from gpuq.device.pipeline import Pipeline
from gpuq.device.queue import COMPILED, Queue, Submission
from gpuq.device.selection import Selection, select, software_notice
from gpuq.device.support import Shader, check_support, pushes_descriptors

__all__ = [
    "COMPILED",
    "FORMATS",
    "Allocation",
    "DeviceInfo",
    "Format",
    "ImageForm",
    "Instance",
    "Limits",
    "LogicalDevice",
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

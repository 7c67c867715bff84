"""Source -> SPIR-V -> signature -> packed arguments. Nothing here touches Vulkan or waits."""

from gpuq.kernel.glsl import compiler_name
from gpuq.kernel.images import ImageType
from gpuq.kernel.signature import Binding, Constant, PushConstant, Signature

__all__ = [
    "Binding",
    "Constant",
    "ImageType",
    "PushConstant",
    "Signature",
    "compiler_name",
]

"""Source -> SPIR-V -> signature -> packed arguments. Nothing here touches Vulkan or waits."""

from gpuq._kernel.glsl import compiler_name
from gpuq._kernel.images import ImageType
from gpuq._kernel.kernel import Kernel
from gpuq._kernel.signature import Binding, Constant, PushConstant, Signature

__all__ = [
    "Binding",
    "Constant",
    "ImageType",
    "Kernel",
    "PushConstant",
    "Signature",
    "compiler_name",
]

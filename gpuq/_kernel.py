"""Where kernels that were pickled by version 0.1 look for their classes."""

import sys

from gpuq.kernel import glsl
from gpuq.launch import kernel

sys.modules[f"{__name__}.glsl"] = glsl
sys.modules[f"{__name__}.kernel"] = kernel

"""Loads the built-in kernels, which are SPIR-V so that they need no compiler."""

import pkgutil

from gpuq.launch.kernel import Kernel


def load(name: str) -> Kernel:
    """The kernel in the spirv/ folder. Its GLSL is in shaders/."""
    code = pkgutil.get_data("gpuq.ops", f"spirv/{name}.spv")
    assert code is not None
    return Kernel(code, name=name)

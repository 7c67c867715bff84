"""Loads the built-in kernels, which are SPIR-V so that they need no compiler."""

import pkgutil

from gpuq.launch.kernel import Kernel


def load(package: str, name: str) -> Kernel:
    """The kernel in that package's spirv/ folder. Its GLSL is in shaders/."""
    code = pkgutil.get_data(package, f"spirv/{name}.spv")
    assert code is not None
    return Kernel(code, name=name)

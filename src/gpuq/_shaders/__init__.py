"""The built-in kernels, as SPIR-V so that they need no compiler. Their GLSL is in shaders/."""

import pkgutil

from gpuq._kernel import Kernel


def load(name: str) -> Kernel:
    code = pkgutil.get_data(__name__, f"{name}.spv")
    assert code is not None
    return Kernel(code, name=name)

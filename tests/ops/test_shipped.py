import runpy
from pathlib import Path

import pytest

from gpuq import ShaderError
from gpuq.ops.kernels import shipped as load

BUILD = Path(__file__).resolve().parents[2] / "shaders" / "build.py"


def test_the_glsl_has_the_same_interface_as_the_shipped_spirv():
    try:
        kernels = runpy.run_path(str(BUILD))["compile_all"]()
    except ShaderError as error:
        if "extension not supported: GL_KHR_cooperative_matrix" not in str(error):
            raise
        pytest.skip("this GLSL compiler is older than cooperative matrices")
    assert "matmul_tiled_uint64" in kernels
    for name, fresh in kernels.items():
        shipped = load(name)
        for part in ("bindings", "push_constants", "constants", "local_size"):
            assert getattr(fresh, part) == getattr(shipped, part)

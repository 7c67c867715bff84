import runpy
from pathlib import Path

from gpuq import _shaders

BUILD = Path(__file__).resolve().parents[2] / "shaders" / "build.py"


def test_the_glsl_has_the_same_interface_as_the_shipped_spirv():
    kernels = runpy.run_path(str(BUILD))["compile_all"]()
    assert "matmul_tiled_uint64" in kernels
    for name, fresh in kernels.items():
        shipped = _shaders.load(name)
        for part in ("bindings", "push_constants", "constants", "local_size"):
            assert getattr(fresh, part) == getattr(shipped, part)

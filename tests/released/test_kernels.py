"""Kernels that the release pickled load and run. Each sets y = 2 * (x * SCALE + 5) + add.

`glsl` has an include, and defines for the 2 and the 5. `spirv` was made from bytes. `specialized`
and `subgroup` came from those two, by `specialize`.
"""

import pickle

import pytest
from released.release import FROZEN, assert_computes, unpickled

import gpuq
from gpuq.kernel import compilers

# Its name, SCALE and local size.
KERNELS = {
    "glsl": ("affine", 3, 1),
    "spirv": ("binary", 1, 1),
    "specialized": ("affine", 11, 32),
}

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(autouse=True)
def _no_compiler(monkeypatch):
    monkeypatch.setattr(compilers, "find", lambda: None)
    monkeypatch.setattr("gpuq._cache.read", lambda path: None)
    with pytest.raises(gpuq.ShaderError, match="no GLSL compiler"):
        gpuq.Kernel("#version 450\nvoid main() {}")


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("file", KERNELS)
def test_a_kernel_is_whole(file, protocol):
    kernel, (name, scale, width) = unpickled(file, protocol), KERNELS[file]
    assert type(kernel) is gpuq.Kernel
    assert (kernel.name, kernel.local_size, kernel.subgroup_size) == (name, (width, 1, 1), None)
    assert [(each.name, each.access) for each in kernel.bindings] == [("x", "read"), ("y", "write")]
    assert [each.name for each in kernel.push_constants] == ["add", "n"]
    assert_computes(kernel, scale)
    assert_computes(pickle.loads(pickle.dumps(kernel)), scale)
    assert_computes(kernel.specialize({"SCALE": 4}, local_size=16), 4)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_subgroup_size_is_kept(protocol):
    kernel = unpickled("subgroup", protocol)
    assert (kernel.local_size, kernel.subgroup_size) == ((64, 1, 1), 16)


def test_a_process_that_has_not_imported_gpuq_loads_one(script):
    path = str(FROZEN / "kernels/specialized.5.pickle")
    out, _ = script(f"""
        import pathlib, pickle
        print(pickle.loads(pathlib.Path({path!r}).read_bytes()).local_size)""")
    assert out == "(32, 1, 1)\n"

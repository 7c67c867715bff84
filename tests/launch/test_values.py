"""Push constants, specialization constants and dtypes, as the shader sees them."""

import numpy as np
import pytest
from launch.making import TYPES, require, require_type, run, shader, text

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")

OUT = "layout(binding = 0) buffer Out { float result[]; };\n"
M = [[1, 2, 3], [4, 5, 6]]


def extremes(dtype):
    """Two values that use every bit of the type."""
    if dtype[0] == "f":
        return [np.finfo(dtype).min.item(), np.nextafter(np.ones(1, dtype), 2).item()]
    return [np.iinfo(dtype).min + 1, np.iinfo(dtype).max]


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
def test_every_scalar_type_in_every_place(name, dtype):
    require_type(dtype, "storagePushConstant")
    kernel = shader(
        f"""layout(binding = 0) buffer X {{ {name} x[]; }};
        layout(constant_id = 7) const {name} LOW = {name}(1);
        layout(constant_id = 2) const {name} HIGH = {name}(1);
        layout(constant_id = 3) const {name} KEPT = {name}(5);
        layout(push_constant) uniform P {{ {name} low; uint gap; {name} high; }};""",
        "x[0] = LOW; x[1] = HIGH; x[2] = low; x[3] = high; x[4] += KEPT;",
    )
    assert kernel.bindings[0].dtype == dtype
    low, high = extremes(dtype)
    x = np.ones(5, dtype)
    run(kernel.specialize({"LOW": low, 2: high}), x, low, 0, high)
    assert x.tolist() == [low, high, low, high, 6]


# A member, a value for it, and what each expression then comes to.
SHAPES = {
    "bool v": (True, {"v": 1}),
    "vec3 v": ((1, 2, 3), {"v.x": 1, "v.z": 3}),
    "bvec2 v": ((False, True), {"v.x": 0, "v.y": 1}),
    "float v[3]": (np.arange(3), {"v[1]": 1, "v[2]": 2}),
    "ivec3 v[2]": (M, {"v[0].z": 3, "v[1].x": 4}),
    "int v[2][3]": (M, {"v[0][2]": 3, "v[1][1]": 5}),
    "mat3x2 v": (M, {"(v * vec3(1, 10, 100)).x": 321, "v[0][1]": 4}),
    "layout(row_major) mat3x2 v": (M, {"(v * vec3(1, 10, 100)).x": 321, "v[0][1]": 4}),
    "layout(row_major) mat3x2 v[2]": ([M, M[::-1]], {"v[0][2][0]": 3, "v[1][2][0]": 6}),
    "layout(offset = 64) uint v": (9, {"v": 9}),
    "Outer v": (
        {"inner": [{"p": (1, 2), "k": 3}, ((4, 5), 6)], "flag": True},
        {"v.flag": 1, "v.inner[0].k": 3, "v.inner[1].p.y": 5},
    ),
}
STRUCTS = "struct Inner { vec2 p; int k; }; struct Outer { bool flag; Inner inner[2]; };\n"


@pytest.mark.parametrize("layout", ["push_constant", "push_constant, scalar", "binding = 1"])
@pytest.mark.parametrize("member", SHAPES)
def test_members_of_every_shape(member, layout):
    if "scalar" in layout:
        require("scalarBlockLayout")
    value, probes = SHAPES[member]
    probes = {"first": -1, **probes, "last": -2}
    kernel = shader(
        f"{OUT}{STRUCTS}layout({layout}) uniform P {{ float first; {member}; float last; }};",
        "".join(f"result[{n}] = float({probe});" for n, probe in enumerate(probes)),
    )
    result, values = np.zeros(len(probes), "f4"), {"last": -2, "v": value, "first": -1}
    if kernel.push_constants:
        run(kernel, result, **values)
    else:
        run(kernel, result, np.frombuffer(kernel._signature.pack_uniform(1, values), "u1"))
    assert result.tolist() == list(probes.values())


@pytest.mark.parametrize(("layout", "stride"), [("std430", 80), ("std140", 112), ("scalar", 56)])
def test_a_bindings_dtype_has_the_shaders_offsets(layout, stride):
    if layout == "scalar":
        require("scalarBlockLayout")
    kernel = shader(
        f"""struct Inner {{ vec2 p; int k; }};
        struct Item {{ uint id; vec3 v; Inner inner; vec4 tail; uint sum; float spare[2]; }};
        layout(binding = 0, {layout}) buffer Items {{ Item items[]; }};""",
        """Item item = items[i];
        items[i].sum = item.id + uint(item.v.z + item.inner.p.y + item.tail.w) + item.inner.k;""",
    )
    items = np.zeros(3, kernel.bindings[0].dtype)
    assert items.itemsize == stride
    items["id"], items["v"][:, 2], items["tail"][:, 3] = [1, 2, 3], 10, 100
    items["inner"]["p"][:, 1], items["inner"]["k"] = 1000, 10000
    run(kernel, items, threads=3)
    assert items["sum"].tolist() == [11111, 11112, 11113]


def test_constants_size_arrays_and_the_workgroup():
    kernel = shader(
        """layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const uint COPIES = 1;
        layout(constant_id = 2) const bool MIRROR = false;
        layout(binding = 0) buffer X { uint x[]; };
        shared uint tile[gl_WorkGroupSize.x * COPIES];""",
        """uint n = gl_WorkGroupSize.x, last = n * (COPIES - 1);
        tile[last + i] = x[i]; barrier(); x[i] = tile[last + (MIRROR ? n - 1 - i : i)];""",
    )
    kernel = kernel.specialize({"COPIES": 3, "MIRROR": True}, local_size=20)
    assert kernel._signature.shared_bytes == 240
    x = np.arange(20, dtype="u4")
    run(kernel, x, groups=1)
    assert x.tolist() == list(range(20))[::-1]


@pytest.mark.parametrize(
    ("options", "size"), [({}, 12), ({"local_size": 5}, 5), ({"constants": {"BLOCK": 7}}, 7)]
)
def test_constants_that_share_an_id_agree(options, size):
    kernel = shader(
        """layout(constant_id = 0) const uint BLOCK = 12;
        layout(local_size_x_id = 0) in;
        layout(binding = 0) buffer X { uint x[]; };""",
        "x[i] = BLOCK;",
        **options,
    )
    x = np.zeros(16, "u4")
    run(kernel, x, groups=1)
    assert x.tolist() == [size] * size + [0] * (16 - size)


@pytest.mark.parametrize("made_by", ["gpuq", "vulkan1.0", "vulkan1.3"])
def test_local_size_overrides_a_size_fixed_in_the_binary(glslang, made_by):
    if made_by == "vulkan1.3" and gpuq.current_device().info.api_version < (1, 3):
        pytest.skip("SPIR-V 1.6 needs Vulkan 1.3")
    source = text(
        "layout(local_size_x = 64) in; layout(binding = 0) buffer X { uint x[]; };",
        "atomicAdd(x[i], gl_LocalInvocationID.x + 1);",
    )
    code = source if made_by == "gpuq" else glslang(source, "--target-env", made_by)
    x = np.zeros(8, "u4")
    run(gpuq.Kernel(code, local_size=(3, 2)), x, groups=2)
    assert x.tolist() == [2, 4, 6, 2, 4, 6, 0, 0]

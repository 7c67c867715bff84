import struct

import pytest

from gpuq._errors import ArgumentError
from gpuq.kernel import spirv
from gpuq.launch.kernel import Kernel

OUT = "layout(binding = 0) buffer O { uint o[]; };"


def test_constants_of_every_type(shader):
    kernel = shader(
        """layout(constant_id = 0) const bool B = true;
        layout(constant_id = 1) const int8_t C = int8_t(-3);
        layout(constant_id = 2) const double D = 0.1lf;
        layout(constant_id = 5) const uint64_t U = 7ul;
        layout(constant_id = 9) const float16_t H = 0.5hf;"""
    )
    assert [(c.name, c.id, c.value) for c in kernel.constants] == [
        ("B", 0, True), ("C", 1, -3), ("D", 2, 0.1), ("U", 5, 7), ("H", 9, 0.5),
    ]  # fmt: skip
    special = kernel.specialize({"B": False, 1: -4}).specialize({"D": 2, "U": 2**63, "H": 1.5})
    assert special._signature.specialization == (
        (0, bytes(4)),
        (1, b"\xfc"),
        (2, struct.pack("<d", 2)),
        (5, struct.pack("<Q", 2**63)),
        (9, struct.pack("<e", 1.5)),
    )
    assert (special.constants[1].default, special.constants[1].value) == (-3, -4)
    assert kernel._signature.specialization == ()
    assert kernel._signature.key != special._signature.key
    for bad in [{"X": 1}, {3: 1}, {"B": 2}, {"C": 128}, {"U": 0.5}, {"C": 1, 1: 2}, [1]]:
        with pytest.raises(ArgumentError):
            kernel.specialize(bad)


@pytest.mark.parametrize(
    ("length", "expected"),
    [
        ("N * N + 1", 50),
        ("10 + N / 2", 7),
        ("10 + (N >> 1)", 6),
        ("uint(N) >> 28", 15),
        ("N < 0 ? 3 : 4", 3),
        ("uint(N) < 5u ? 3 : 4", 4),
        ("!(N != 1) ? 3 : 4", 4),
        ("(-N << 2 | 1) % 10", 9),
        ("(~N ^ 3) & 7", 5),
        ("gl_WorkGroupSize.x * gl_WorkGroupSize.y", 12),
    ],
)
def test_constants_size_arrays(shader, length, expected):
    kernel = shader(
        f"""layout(local_size_x_id = 1, local_size_y = 2) in;
        layout(constant_id = 0) const int N = 2;
        shared float tile[{length}];""",
        "tile[0] = 0;",
        constants={"N": -7, 1: 6},
    )
    assert kernel._signature.shared_bytes == 4 * expected


def test_sizes_must_stay_positive(shader):
    kernel = shader(
        "layout(local_size_x_id = 1) in; layout(constant_id = 0) const int N = 2; shared int t[N];",
        "t[0] = 0;",
    )
    for constants in [{"N": 0}, {"N": -1}, {1: 0}]:
        with pytest.raises(ArgumentError, match="at least 1"):
            kernel.specialize(constants)
    for size in [0, (1, 1, 1, 1), (), 2.5, "8", -1]:
        with pytest.raises(ArgumentError, match="positive int"):
            kernel.specialize(local_size=size)


def test_the_named_constant_wins_a_shared_id(shader):
    kernel = shader("layout(local_size_x_id = 0) in; layout(constant_id = 0) const uint N = 32;")
    assert kernel.local_size == (32, 1, 1)
    assert kernel._signature.specialization == ((0, struct.pack("<I", 32)),)
    assert [(c.name, c.value) for c in kernel.specialize(local_size=8).constants] == [("N", 8)]
    with pytest.raises(ArgumentError, match="another value"):
        kernel.specialize({"N": 4}, local_size=8)


@pytest.mark.parametrize("declared", ["local_size_x = 64", "local_size_x_id = 0", ""])
def test_a_fixed_size_is_patched(shader, spirv_tool, declared):
    layout = f"layout({declared}) in;" if declared else ""
    code = shader(layout + OUT, "o[gl_GlobalInvocationID.x] = 5;").spirv
    kernel = Kernel(code, local_size=(8, 4))
    spirv_tool("spirv-val", kernel.spirv, "--target-env", "vulkan1.2")
    assert kernel.local_size == (8, 4, 1)
    assert Kernel(kernel.spirv).local_size[1] == 4
    assert kernel.specialize(local_size=2).local_size == (2, 1, 1)


def test_a_size_given_by_ids_is_patched(spirv_tool):
    text = b"""OpCapability Shader
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main"
        OpExecutionModeId %main LocalSizeId %one %one %one
        %void = OpTypeVoid
        %fn = OpTypeFunction %void
        %uint = OpTypeInt 32 0
        %one = OpConstant %uint 1
        %main = OpFunction %void None %fn
        %start = OpLabel
        OpReturn
        OpFunctionEnd"""
    kernel = Kernel(spirv_tool("spirv-as", text, "-o", "-"), local_size=(1, 9))
    spirv_tool("spirv-val", kernel.spirv)
    assert Kernel(kernel.spirv).local_size == (1, 9, 1)


def test_patching_spares_other_users_of_the_number(shader):
    kernel = shader("layout(local_size_x = 64) in;" + OUT, "o[gl_GlobalInvocationID.x] = 64;")
    module = spirv.Module(kernel.specialize(local_size=8).spirv)
    (stored,) = [operands[1] for op, operands in module.instructions if op == 62]
    assert module.globals[stored][1][2] == 64


def test_glsl_that_reads_its_size_is_compiled_again(shader):
    kernel = shader(
        "layout(local_size_x = (32 + 32)) in; shared uint t[gl_WorkGroupSize.x / 2];", "t[0] = 0;"
    )
    resized = kernel.specialize(local_size=(16, 2))
    assert (resized.local_size, resized._signature.shared_bytes) == ((16, 2, 1), 32)


@pytest.mark.parametrize(
    ("body", "as_binary", "sign"),
    [
        ("t[gl_LocalInvocationID.x] = 1;", False, "shared array"),
        ("o[gl_WorkGroupID.x * 64 + gl_LocalInvocationID.x] = 1;", False, "number 64"),
        ("o[0] = gl_WorkGroupSize.x;", True, "number 64"),
    ],
)
def test_code_built_around_a_fixed_size_is_not_resized(shader, body, as_binary, sign):
    kernel = shader("layout(local_size_x = 64) in; shared uint t[64];" + OUT, body)
    kernel = Kernel(kernel.spirv) if as_binary else kernel
    assert kernel.specialize(local_size=64).spirv == kernel.spirv
    with pytest.raises(ArgumentError, match=sign):
        kernel.specialize(local_size=32)

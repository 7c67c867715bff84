import pickle
import struct
import weakref

import numpy as np
import pytest

from gpuq._errors import ArgumentError, ShaderError
from gpuq.kernel import spirv
from gpuq.launch.kernel import Kernel


@pytest.fixture
def code(shader):
    return shader(
        """layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const int N = 3;
        struct S { vec3 p; mat2 m; int k[2]; };
        layout(binding = 0) buffer A { S a[]; };
        layout(binding = 1, r32f) uniform image2D picture[2];
        layout(push_constant) uniform P { float f; layout(row_major) mat2x3 m; };
        shared float tile[N * 2 + gl_WorkGroupSize.x];
        void unused() {}
        float scaled(float x) { return x * f; }""",
        "tile[0] = scaled(a[0].p.x); imageStore(picture[1], ivec2(0), vec4(tile[1]));",
    ).spirv


def test_every_truncation_is_refused(code):
    for length in [*range(0, len(code), 4), len(code) - 1]:
        with pytest.raises(ShaderError):
            Kernel(code[:length])


def test_headers(code):
    assert Kernel(np.frombuffer(code, "<u4").byteswap().tobytes()).spirv == code
    with pytest.raises(ShaderError, match=r"version is 2\.0"):
        Kernel(code[:4] + struct.pack("<I", 2 << 16) + code[8:])
    with pytest.raises(ShaderError, match="bound"):
        Kernel(code[:12] + struct.pack("<I", 5) + code[16:])
    with pytest.raises(ShaderError, match="limit of 16 MiB"):
        Kernel(code + bytes(spirv.MAX_BYTES))
    with pytest.raises(ShaderError, match="GLSL goes in a str"):
        Kernel(b"#version 450\nvoid main() {}")
    with pytest.raises(ArgumentError, match="defines apply to GLSL"):
        Kernel(code, defines={"N": 1})


def test_another_stage_is_named(code):
    module = spirv.Module(code)
    vertex = [(op, [0, *args[1:]] if op == 15 else args) for op, args in module.instructions]
    with pytest.raises(ShaderError, match="vertex shader"):
        Kernel(spirv.assemble(code, module.bound, vertex))


TWO_ENTRIES = b"""
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %get "get"
OpEntryPoint GLCompute %put "put"
OpExecutionMode %get LocalSize 2 1 1
OpExecutionMode %put LocalSize 3 1 1
OpDecorate %group BufferBlock
%group = OpDecorationGroup
OpGroupDecorate %group %block
OpMemberDecorate %block 0 Offset 0
OpDecorate %buffer DescriptorSet 0
OpDecorate %buffer Binding 4
%void = OpTypeVoid
%fn = OpTypeFunction %void
%uint = OpTypeInt 32 0
%zero = OpConstant %uint 0
%block = OpTypeStruct %uint
%to_block = OpTypePointer Uniform %block
%to_uint = OpTypePointer Uniform %uint
%buffer = OpVariable %to_block Uniform
%get = OpFunction %void None %fn
%1 = OpLabel
%2 = OpAccessChain %to_uint %buffer %zero
%3 = OpLoad %uint %2
OpReturn
OpFunctionEnd
%put = OpFunction %void None %fn
%4 = OpLabel
%5 = OpAccessChain %to_uint %buffer %zero
%6 = OpCopyObject %to_uint %5
OpStore %6 %zero
OpReturn
OpFunctionEnd
"""


@pytest.fixture
def two_entries(spirv_tool):
    return spirv_tool("spirv-as", TWO_ENTRIES, "--target-env", "spv1.0", "-o", "-")


def test_an_old_nameless_module_with_two_entry_points(two_entries):
    get, put = Kernel(two_entries, entry="get"), Kernel(two_entries, entry="put")
    assert [(k.local_size[0], k.bindings[0].access) for k in (get, put)] == [
        (2, "read"),
        (3, "write"),
    ]
    assert (get.bindings[0].kind, get._signature.labels) == ("storage_buffer", ("binding 4",))
    assert get._signature.key != put._signature.key
    for entry in (None, "main"):
        with pytest.raises(ShaderError, match="entry='get' or entry='put'"):
            Kernel(two_entries, entry=entry)


def test_an_unknown_instruction_reads_and_writes(two_entries):
    module = spirv.Module(two_entries)
    future = [(60000 if op == 62 else op, args) for op, args in module.instructions]
    kernel = Kernel(spirv.assemble(two_entries, module.bound, future), entry="put")
    assert kernel.bindings[0].access == "read_write"


def test_files_and_pickles(code, tmp_path):
    (tmp_path / "step.bin").write_bytes(code)
    kernel = Kernel.load(tmp_path / "step.bin", constants={"N": 9}, local_size=8)
    kernel._plan = lambda: "cannot be pickled"
    copy = pickle.loads(pickle.dumps(kernel))
    assert repr(copy) == "<Kernel step(a, picture, f, m), local_size=(8, 1, 1)>"
    assert (copy._signature.key, copy.constants) == (kernel._signature.key, kernel.constants)
    assert copy._plan is None
    assert kernel.specialize()._plan is None
    assert weakref.ref(copy)() is copy

"""Small shaders, and a way to run them."""

import pytest

import gpuq

TYPES = {
    "int8_t": "i1",
    "uint8_t": "u1",
    "int16_t": "i2",
    "uint16_t": "u2",
    "int": "i4",
    "uint": "u4",
    "int64_t": "i8",
    "uint64_t": "u8",
    "float16_t": "f2",
    "float": "f4",
    "double": "f8",
}


def text(declarations, body, extensions=""):
    """GLSL in which `i` is the thread's index."""
    names = f"EXT_shader_explicit_arithmetic_types EXT_scalar_block_layout {extensions}".split()
    head = "".join(f"#extension GL_{name} : require\n" for name in names)
    main = f"void main() {{ uint i = gl_GlobalInvocationID.x; {body} }}"
    return f"#version 460\n{head}{declarations}\n{main}"


def shader(declarations, body, extensions="", **options):
    return gpuq.Kernel(text(declarations, body, extensions), **options)


def run(kernel, *args, **named):
    if "groups" not in named:
        named.setdefault("threads", 1)
    gpuq.dispatch(kernel, *args, **named).result(60)


def require(*features):
    if missing := set(features) - set(gpuq.current_device().info.features):
        pytest.skip(f"the device lacks {', '.join(sorted(missing))}")


def require_type(dtype, *storage):
    """`storage` is the start of the names of further features, such as "storagePushConstant"."""
    bits = 8 * int(dtype[1])
    if bits != 32:
        require(f"shader{'Float' if dtype[0] == 'f' else 'Int'}{bits}")
    if bits < 32:
        require(f"storageBuffer{bits}BitAccess", *(f"{name}{bits}" for name in storage))

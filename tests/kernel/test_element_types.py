"""Which of the types that numpy lacks, or seldom uses, a shader's scalars take."""

import ml_dtypes as ml
import numpy as np
import pytest

from gpuq import ArgumentError, Kernel, ShaderError

EXTENSIONS = {
    "bfloat16_t": "GL_EXT_bfloat16",
    "floate4m3_t": "GL_EXT_float_e4m3",
    "floate5m2_t": "GL_EXT_float_e5m2",
}
WIDE = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is a double")


def make(declarations):
    names = ["GL_EXT_shader_explicit_arithmetic_types", "GL_EXT_scalar_block_layout"]
    needed = [name for scalar, name in EXTENSIONS.items() if scalar in declarations]
    lines = [f"#extension {name} : require" for name in names + needed]
    try:
        return Kernel("\n".join(["#version 460", *lines, declarations, "void main() {}"]))
    except ShaderError:
        if needed:
            pytest.skip(f"the compiler lacks {needed[0]}")
        raise


def takes(element, dtype):
    kernel = make(f"struct E {{ {element} }}; layout(binding = 0, scalar) buffer X {{ E x[]; }};")
    try:
        kernel._signature.check(0, np.dtype(dtype), (8,))
    except ArgumentError:
        return False
    return True


@pytest.mark.parametrize(
    ("scalar", "good", "bad"),
    [
        ("float16_t", ["f2"], [ml.bfloat16, "V2"]),
        ("bfloat16_t", [ml.bfloat16, "u2", "V2"], ["f2"]),
        ("floate4m3_t", [ml.float8_e4m3fn], [ml.float8_e4m3, ml.float8_e5m2, ml.uint4]),
        ("floate5m2_t", [ml.float8_e5m2], [ml.float8_e5m2fnuz, ml.float8_e4m3fn]),
        ("uint16_t", [ml.bfloat16], ["f2", ml.float8_e5m2]),
        ("uint8_t", [ml.float8_e4m3fn, ml.float8_e5m2, ml.int4], [ml.bfloat16]),
        ("int8_t", [ml.uint4, "?"], [ml.int4, ml.int2]),
        ("int64_t", [np.longlong, np.ulonglong], ["m8[s]", "M8[s]", "f8"]),
        ("double", ["f8"], ["m8[s]", "c8"]),
    ],
)
def test_a_scalar_takes_only_types_whose_bits_it_reads_rightly(scalar, good, bad):
    for dtype in good + bad:
        wanted = any(dtype is each for each in good)
        assert takes(f"{scalar} a;", dtype) == wanted, dtype
        record = np.dtype([("a", dtype), ("b", "f4")], align=True)
        assert takes(f"{scalar} a; float b;", record) == wanted, dtype


def test_a_pair_of_halves_is_one_complex32():
    if not hasattr(ml, "complex32"):
        pytest.skip("this ml_dtypes has no complex types")
    for wrap in np.dtype, lambda each: [("a", each)]:
        assert takes("f16vec2 a;", wrap(ml.complex32))
        assert not takes("f16vec2 a;", wrap(ml.bcomplex32))
        assert not takes("float a;", wrap(ml.complex32))


def test_two_encodings_of_one_size_are_never_swapped():
    element = "floate4m3_t a; floate5m2_t b;"
    assert not takes(element, [("a", ml.float8_e5m2), ("b", ml.float8_e4m3fn)])
    assert not takes(element, ml.float8_e4m3fn)
    assert takes(element, "u1")


def test_a_refusal_names_the_shaders_encoding():
    kernel = make("layout(binding = 0) buffer X { floate5m2_t x[]; };")
    with pytest.raises(ArgumentError, match="is float8_e4m3fn, but binding 0 holds float8_e5m2"):
        kernel._signature.check(0, np.dtype(ml.float8_e4m3fn), (8,))


def packed(scalar, value):
    kernel = make(f"layout(push_constant) uniform P {{ {scalar} a; }};")
    return np.frombuffer(kernel._signature.pack((value,)), kernel.push_constants[0].dtype)[0]


def test_a_constant_is_taken_by_its_value():
    assert packed("float", ml.float8_e5m2(-3)) == -3
    assert packed("int64_t", np.longlong(-3)) == -3
    assert packed("float", np.longdouble(0.5)) == 0.5
    with pytest.raises(ArgumentError, match="one real number"):
        packed("int64_t", np.timedelta64(3, "ns"))


@WIDE
def test_a_long_double_does_not_pass_through_a_double():
    odd = np.longdouble(2**60) + 1
    assert int(packed("int64_t", odd)) == 2**60 + 1
    with pytest.raises(ArgumentError, match="whole number"):
        packed("int64_t", odd + 0.5)
    with pytest.raises(ArgumentError, match="runs from"):
        packed("double", np.longdouble("1e400"))

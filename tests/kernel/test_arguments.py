import struct

import numpy as np
import pytest

from gpuq._errors import ArgumentError


@pytest.fixture
def push(shader):
    def signature(members, before=""):
        return shader(f"{before} layout(push_constant) uniform P {{ {members} }};")._signature

    return signature


def test_mixed_members(push):
    signature = push("int a; float b; uint c; vec3 d;")
    expected = struct.pack("<ifI4x3f", -1, 2.5, 3, 4, 5, 6)
    assert signature.pack([-1, 2.5, 3, (4, 5, 6)]) == expected
    assert signature.pack([np.int8(-1), np.array(2.5), 3.0, np.arange(4, 7)]) == expected
    assert signature.pack([expected]) == expected
    assert signature.scalars is None
    with pytest.raises(ArgumentError, match=r"27 bytes.*28"):
        signature.pack([expected[:-1]])
    with pytest.raises(ArgumentError, match="takes 4: a, b, c, d"):
        signature.pack([1, 2])


def test_every_scalar_type_packs_alike_both_ways(push):
    signature = push(
        "layout(offset = 4) int8_t a; uint16_t b; double c; int64_t d; uint64_t e; bool f; "
        "float16_t g; uint8_t h;"
    )
    values = [-128, 65535, 0.1, -(2**63), 2**64 - 1, 1, 0.5, 255]
    expected = struct.pack("<4xbxHdqQIeBx", *values)
    assert signature.pack(values) == signature.scalars.pack(*values) == expected
    assert signature.push_size == len(expected)


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("int v", 1.5, r"'v' is 1\.5, .* int32"),
        ("int v", float("nan"), "whole number"),
        ("uint v", -1, "from 0 to 4294967295"),
        ("int v", 2**31, "to 2147483647"),
        ("float v", 1e39, "float32"),
        ("float v", 10**400, "huge"),
        ("float v", 1j, "real number"),
        ("float v", np.complex64(1), "real number"),
        ("float v", "1", "real number"),
        ("float v", None, "real number"),
        ("float v", [1.0], "real number"),
        ("vec3 v", 1.0, "3 items"),
        ("vec3 v", "abc", "3 items"),
        ("vec3 v", (1, 2), "has 2 items"),
        ("ivec2 v", (1, 2.5), r"'v\[1\]' is 2\.5"),
        ("mat2 v", (1, 2, 3, 4), "has 4 items"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_values_that_do_not_fit(push, member, value, message):
    with pytest.raises(ArgumentError, match=message):
        push(member + ";").pack([value])


def test_matrices_are_given_by_rows(push):
    rows = [[1, 2], [3, 4], [5, 6]]
    assert push("mat2x3 m;").pack([rows]) == struct.pack("<3f4x3f", 1, 3, 5, 2, 4, 6)
    assert push("layout(row_major) mat2x3 m;").pack([rows]) == struct.pack("<6f", *range(1, 7))


def test_nested_structs(push):
    signature = push("S s[2];", before="struct S { int k; vec2 v; };")
    expected = struct.pack("<i4x2fi4x2f", 1, 2, 3, 4, 5, 6)
    assert signature.pack([[{"v": (2, 3), "k": 1}, (4, (5, 6))]]) == expected
    assert (
        signature.pack([np.frombuffer(expected, signature.push_constants[0].dtype)[0]]) == expected
    )
    with pytest.raises(ArgumentError, match=r"'s\[1\]\.k' is 0\.5"):
        signature.pack([[(1, (2, 3)), (0.5, (5, 6))]])
    with pytest.raises(ArgumentError, match="keys"):
        signature.pack([[{"k": 1}, {"k": 1}]])


STRUCTS = "struct Mixed { float a; int b; }; struct Pair { float re, im; };"
MIXED = [("p", "f4"), ("q", "u4")]


@pytest.mark.parametrize(
    ("members", "dtype", "shape", "outcome"),
    [
        ("float x[]", "f4", (5, 3), 60),
        ("float x[]", "f4", (), 4),
        ("float x[]", "f4", (5, 0, 5), 0),
        ("float x[]", "f8", (5,), "'x' is float64, but binding 0 holds float32. Convert an array"),
        ("float x[]", "i4", (5,), "is int32"),
        ("float x[]", "M8[s]", (5,), "is datetime64"),
        ("float x[]", "c8", (5,), "not in pairs"),
        ("float x[]", [("a", "f4"), ("b", "f4")], (5,), 40),
        ("float x[]", MIXED, (5,), "holds float32"),
        ("uint x[]", "i4", (5,), 20),
        ("uint x[]", "u2", (4,), "is uint16"),
        ("uint x[]", "?", (4,), "is bool"),
        ("uint x[]", "u1", (5,), 8),
        ("uint8_t x[]", "u1", (5,), 5),
        ("uint8_t x[]", "?", (5,), 5),
        ("uint16_t x[]", "u2", (3,), 6),
        ("vec2 x[]", "c8", (5,), 40),
        ("vec2 x[]", "c16", (5,), "complex64"),
        ("Pair x[]", "c8", (5,), 40),
        ("vec3 x[]", "f4", (4, 3), r"16 bytes apart.*\(n, 4\)"),
        ("vec3 x[]", "f4", (12,), "16 bytes apart"),
        ("vec3 x[]", "f4", (4, 4), 64),
        ("vec3 x[]", "f4", (0,), 0),
        ("vec3 x[]", [("v", "f4", 3)], (4,), "holds"),
        ("vec3 x[]", [("v", "f4", 3), ("pad", "u4")], (4,), 64),
        ("vec4 x[]", "f4", (8,), 32),
        ("vec4 x[]", "f4", (7,), "16 bytes apart"),
        ("vec4 x[]", "f4", (4, 3), "16 bytes apart"),
        ("mat3 x[]", "f4", (4, 3, 3), "48 bytes apart"),
        ("mat3 x[]", "f4", (2, 3, 4), 96),
        ("Mixed x[]", MIXED, (3,), 24),
        ("Mixed x[]", MIXED[::-1], (3,), "holds"),
        ("Mixed x[]", "f4", (3, 2), "mix of float32 and int32"),
        ("Mixed x[]", "u1", (24,), 24),
        ("float x[8]", "f4", (7,), "28 bytes.*at least 32"),
        ("float x[8]", "u1", (31,), "at least 32"),
        ("vec3 x", "f4", (3,), 12),
        ("uint x", "u4", (0,), "at least 4"),
        ("uint n; uint x[]", "u4", (9,), 36),
        ("uint n; float x[]", [("n", "u4"), ("x", "f4", 3)], (), 16),
        ("uint n; float x[]", [("n", "u4"), ("x", "f8", 3)], (), "holds"),
        ("uint n; float x[]", [("n", "u4"), ("x", "f4")], (2,), "holds"),
    ],
)
def test_arrays(shader, members, dtype, shape, outcome):
    signature = shader(f"{STRUCTS} layout(binding = 0) buffer X {{ {members}; }};")._signature
    if isinstance(outcome, int):
        assert signature.check(0, np.dtype(dtype), shape) == outcome
    else:
        with pytest.raises(ArgumentError, match=outcome):
            signature.check(0, np.dtype(dtype), shape)


@pytest.mark.parametrize("layout", ["std140", "std430", "scalar"])
@pytest.mark.parametrize(
    "members", ["float x[]", "vec3 x[]", "mat3 x[]", "S x[]", "S x[3]", "S x", "int n; S x[2]"]
)
def test_a_bindings_own_dtype_fits(shader, layout, members):
    kernel = shader(
        "struct S { vec3 p; double d; float16_t h[3]; };"
        f"layout(binding = 0, {layout}) buffer X {{ {members}; }};"
    )
    array = np.zeros(3, kernel.bindings[0].dtype)
    assert kernel._signature.check(0, array.dtype, array.shape) == array.nbytes


def test_flat_floats_do_not_fit_std140(shader):
    signature = shader("layout(binding = 0) uniform U { float x[4]; };")._signature
    with pytest.raises(ArgumentError, match="12 of them padding"):
        signature.check(0, np.dtype("f4"), (16,))


def test_any_alias_may_match_but_an_image_takes_no_array(shader):
    signature = shader(
        """layout(binding = 0) buffer F { float f[]; };
        layout(binding = 0) buffer H { float16_t h[]; };
        layout(binding = 1, r32f) uniform image2D picture;"""
    )._signature
    assert [signature.check(0, np.dtype(t), (3,)) for t in ("f4", "f2", "u1")] == [12, 6, 3]
    with pytest.raises(ArgumentError, match="float64"):
        signature.check(0, np.dtype("f8"), (3,))
    with pytest.raises(ArgumentError, match="storage image"):
        signature.check(1, np.dtype("f4"), (3,))

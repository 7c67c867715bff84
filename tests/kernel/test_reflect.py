import numpy as np
import pytest


@pytest.mark.parametrize(
    ("body", "access"),
    [
        ("", "none"),
        ("out_ = x[0];", "read"),
        ("out_ = x.length();", "read"),
        ("out_ = peek();", "read"),
        ("out_ = sin(x[0]);", "read"),
        ("x[0] = 1;", "write"),
        ("poke();", "write"),
        ("x[0] += 1;", "read_write"),
        ("atomicAdd(x[0], 1.0);", "read_write"),
        ("words[0] = 1; out_ = x[0];", "read_write"),
    ],
)
def test_access_is_what_the_code_does(shader, body, access):
    kernel = shader(
        """#extension GL_EXT_shader_atomic_float : enable
        layout(binding = 0) buffer X { float x[]; };
        layout(binding = 0) buffer W { uint words[]; };
        layout(binding = 1) buffer O { float out_; };
        float peek() { return x[1]; }
        void poke() { x[1] = 0; }""",
        body,
    )
    assert kernel.bindings[0].access == access


def test_modf_writes_with_no_store(shader):
    kernel = shader("layout(binding = 0) buffer X { float x[]; };", "modf(1.5, x[0]);")
    assert "write" in kernel.bindings[0].access


def test_kinds_sets_and_counts(shader):
    kernel = shader(
        """layout(set = 2, binding = 0) uniform U { vec4 u; };
        layout(binding = 7) buffer B { int v[]; } many[3];
        layout(binding = 1, rgba8) uniform image2D target;
        layout(binding = 2) uniform texture2D picture;
        layout(binding = 3) uniform sampler smooth_;
        layout(binding = 4) uniform sampler2D both;
        layout(binding = 5, r32f) uniform imageBuffer texels;
        layout(binding = 6) uniform textureBuffer table;
        vec4 look(sampler2D s) { return textureLod(s, u.xy, 0); }""",
        """many[1].v[0] = 1;
        imageStore(target, ivec2(0), look(both) + texture(sampler2D(picture, smooth_), u.xy));""",
    )
    assert [(b.set, b.binding, b.name, b.kind, b.count, b.access) for b in kernel.bindings] == [
        (0, 1, "target", "storage_image", 1, "write"),
        (0, 2, "picture", "sampled_image", 1, "read"),
        (0, 3, "smooth_", "sampler", 1, "read"),
        (0, 4, "both", "combined_image_sampler", 1, "read"),
        (0, 5, "texels", "storage_texel_buffer", 1, "none"),
        (0, 6, "table", "uniform_texel_buffer", 1, "none"),
        (0, 7, "many", "storage_buffer", 3, "write"),
        (2, 0, "u", "uniform_buffer", 1, "read"),
    ]
    assert kernel.bindings[0].dtype is None


def test_dtypes_have_the_shaders_offsets(shader):
    kernel = shader(
        """struct Body { vec3 at; float mass; vec2 spin; };
        layout(binding = 0) buffer A { float16_t a[]; };
        layout(binding = 1) buffer B { vec3 b[]; };
        layout(binding = 2, scalar) buffer C { vec3 c[]; };
        layout(binding = 3) buffer D { Body d[]; };
        layout(binding = 4) buffer E { uint count; dvec2 e[]; };"""
    )
    a, b, c, d, e = (binding.dtype for binding in kernel.bindings)
    assert (a, b.itemsize, c) == (np.float16, 16, np.dtype(("f4", 3)))
    assert d == np.dtype(
        {
            "names": ["at", "mass", "spin"],
            "formats": [("f4", 3), "f4", ("f4", 2)],
            "offsets": [0, 12, 16],
            "itemsize": 32,
        }
    )
    assert e.fields["e"] == (np.dtype(("f8", (0, 2))), 16)


def test_names(shader):
    signature = shader(
        """layout(binding = 0) buffer A { float data[]; } a;
        layout(binding = 1) buffer B { float data[]; } b;
        layout(binding = 2) buffer C { int first; int second; };
        layout(push_constant) uniform P { uint groups; uint n; } p;"""
    )._signature
    assert signature.names == {
        "a": 0, "A": 0, "b": 1, "B": 1, "data": -1, "C": 2, "groups_": 3, "n": 4,
    }  # fmt: skip
    assert signature.labels == ("a", "b", "C", "groups_", "n")


def test_what_the_device_must_offer(shader):
    signature = shader(
        "shared vec3 used[10]; shared double more; shared float unused[99];",
        "used[0].x = 1; more = 2;",
    )._signature
    float64 = 10
    assert float64 in signature.capabilities
    assert (signature.shared_bytes, signature.version) == (168, (1, 5))

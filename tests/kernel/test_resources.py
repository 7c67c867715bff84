"""What reflection tells the runtime of images, uniform blocks, addresses and subgroups."""

import dataclasses
import pickle

import pytest

from gpuq._errors import ArgumentError, UnsupportedError
from gpuq.kernel import spirv
from gpuq.kernel.opcodes import Decoration, Op
from gpuq.launch.kernel import Kernel


@pytest.mark.parametrize(
    ("qualifier", "type_", "expected"),
    [
        (", rgba8", "image2D", ("2d", False, False, "rgba8", "float", False)),
        (", r8_snorm", "image1DArray", ("1d", True, False, "r8_snorm", "float", False)),
        (", rg16i", "iimage3D", ("3d", False, False, "rg16i", "int", False)),
        (", r8ui", "uimageBuffer", ("buffer", False, False, "r8ui", "uint", False)),
        ("", "writeonly image2D", ("2d", False, False, None, "float", False)),
        ("", "usampler2DMS", ("2d", False, True, None, "uint", False)),
        ("", "textureCube", ("cube", False, False, None, "float", False)),
        ("", "sampler2DShadow", ("2d", False, False, None, "float", True)),
        ("", "sampler", None),
    ],
)
def test_image_types(shader, qualifier, type_, expected):
    (binding,) = shader(f"layout(binding = 0{qualifier}) uniform {type_} it;").bindings
    assert (binding.image and dataclasses.astuple(binding.image)) == expected


@pytest.mark.parametrize(
    ("body", "access"),
    [
        ("", "none"),
        ("Node copy = p; x = uint64_t(copy);", "none"),
        ("x = get(p);", "read"),
        ("x = p.next.value;", "read"),
        ("Node(raw).value = 1;", "write"),
        ("Node(x).next = p;", "write"),
        ("p.next.value = 1;", "read_write"),
        ("atomicAdd(p.value, 1);", "read_write"),
    ],
)
def test_access_through_addresses(shader, body, access):
    kernel = shader(
        """#extension GL_EXT_buffer_reference : require
        layout(buffer_reference) buffer Node;
        layout(buffer_reference) buffer Node { Node next; uint value; };
        layout(binding = 0) buffer X { uint64_t x; };
        layout(push_constant) uniform P { Node p; uint64_t raw; double d; uvec2 v; uint64_t a[1]; };
        uint get(Node node) { return node.value; }""",
        body,
    )
    assert kernel._signature.address_access == access
    assert [member.address for member in kernel.push_constants] == [True, True] + [False] * 3


@pytest.mark.parametrize(
    ("position", "values", "message"),
    [
        (0, {"gain": 1}, r"'U' has the keys \['gain'\].*'gain', 'shift'"),
        (0, {"gain": 1, "shfit": (0, 0)}, "shfit"),
        (0, {"gain": 1, "shift": (0, 0, 0)}, r"'U\.shift' has 3 items"),
        (1, {}, "is a dict, but binding 1 takes: sampler"),
        (2, {"vast": []}, "over 1 MiB"),
    ],
)
def test_dicts_that_do_not_fit_a_uniform_block(shader, position, values, message):
    kernel = shader(
        """layout(binding = 0) uniform U { float gain; vec2 shift; };
        layout(binding = 1) uniform sampler s;
        layout(binding = 2) uniform V { vec4 vast[1 << 20]; };"""
    )
    with pytest.raises(ArgumentError, match=message):
        kernel._signature.pack_uniform(position, values)


def test_a_dict_may_fit_any_alias(shader):
    kernel = shader(
        """layout(binding = 0) uniform A { vec4 a[2]; };
        layout(binding = 0) uniform B { uint b; };"""
    )
    assert kernel._signature.pack_uniform(0, {"b": 7}) == b"\7".ljust(32, b"\0")


def test_subgroup_size_is_part_of_the_kernel(shader):
    plain = shader("layout(local_size_x_id = 0) in;")
    sized = plain.specialize(subgroup_size=16)
    copy = pickle.loads(pickle.dumps(sized))
    assert (plain.subgroup_size, copy.specialize(local_size=32).subgroup_size) == (None, 16)
    assert copy._signature.key == sized._signature.key != plain._signature.key
    for wrong in (0, 24, 256, 8.0, True, "8"):
        with pytest.raises(ArgumentError, match="power of two"):
            plain.specialize(subgroup_size=wrong)


def test_a_feature_that_no_capability_shows(shader):
    assert shader("shared uint n;")._signature.features == set()
    zeroed = shader("#extension GL_EXT_null_initializer : require\nshared uint n = {};")
    assert zeroed._signature.features == {"shaderZeroInitializeWorkgroupMemory"}


def test_descriptor_heaps_are_refused(shader):
    module = spirv.Module(shader("layout(binding = 0) uniform sampler heap;").spirv)
    code = [
        (op, [ids[0], Decoration.BUILT_IN, 5122])
        if op == Op.DECORATE and ids[1] == Decoration.BINDING
        else (op, ids)
        for op, ids in module.instructions
    ]
    with pytest.raises(UnsupportedError, match="descriptor heap"):
        Kernel(spirv.assemble(module.code, module.bound, code))

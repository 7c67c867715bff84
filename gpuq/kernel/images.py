"""What a shader says of the images, samplers and texel buffers that it takes."""

from __future__ import annotations

from dataclasses import dataclass

from gpuq.kernel.opcodes import Op
from gpuq.kernel.spirv import Damaged, Declarations

# SPIR-V's Dim and Image Format enumerations, in order. Formats have their GLSL names.
_DIMS = ("1d", "2d", "3d", "cube", "rect", "buffer", "subpass")
_FORMATS = (
    "rgba32f rgba16f r32f rgba8 rgba8_snorm rg32f rg16f r11f_g11f_b10f r16f rgba16 rgb10_a2 rg16 "
    "rg8 r16 r8 rgba16_snorm rg16_snorm rg8_snorm r16_snorm r8_snorm rgba32i rgba16i rgba8i r32i "
    "rg32i rg16i rg8i r16i r8i rgba32ui rgba16ui rgba8ui r32ui rgb10_a2ui rg32ui rg16ui rg8ui "
    "r16ui r8ui r64ui r64i"
)
_DEPTH = 1
_NOT_SAMPLED = 2
_OTHER_KINDS = {
    Op.TYPE_SAMPLER: "sampler",
    Op.TYPE_ACCELERATION_STRUCTURE: "acceleration_structure",
}


@dataclass(frozen=True, slots=True)
class ImageType:
    """The type of an image or a texel buffer, as the shader declares it."""

    dim: str
    """One of "1d", "2d", "3d", "cube", "rect", "buffer" and "subpass"; or "unknown"."""
    arrayed: bool
    multisampled: bool
    format: str | None
    """GLSL's name, such as "rgba8"; None if the shader takes any."""
    sampled_type: str
    """What a texel is read as: "float", "int" or "uint"."""
    shadow: bool = False
    """Whether sampling compares depths, as with `sampler2DShadow`."""


def describe(module: Declarations, type_id: int) -> tuple[str, ImageType | None]:
    """The kind of descriptor that a variable of this opaque type takes, and its image's type."""
    op, operands = module.globals.get(type_id, (0, []))
    combined = op == Op.TYPE_SAMPLED_IMAGE
    if combined:
        op, operands = module.globals.get(operands[1], (0, []))
    if op != Op.TYPE_IMAGE:
        return _OTHER_KINDS.get(op, "unknown"), None

    _, component, dim, depth, arrayed, multisampled, sampled, format_, *_ = operands
    formats = [None, *_FORMATS.split()]
    if format_ >= len(formats):
        raise Damaged(f"an image has the unknown format {format_}")
    image = ImageType(
        dim=_DIMS[dim] if dim < len(_DIMS) else "unknown",
        arrayed=bool(arrayed),
        multisampled=bool(multisampled),
        format=formats[format_],
        sampled_type=_sampled_type(module, component),
        shadow=depth == _DEPTH,
    )
    storage = sampled == _NOT_SAMPLED
    if image.dim == "buffer":
        return "storage_texel_buffer" if storage else "uniform_texel_buffer", image
    if combined:
        return "combined_image_sampler", image
    return "storage_image" if storage else "sampled_image", image


def _sampled_type(module: Declarations, type_id: int) -> str:
    op, operands = module.globals.get(type_id, (0, []))
    if op == Op.TYPE_INT:
        return "int" if operands[2] else "uint"
    if op != Op.TYPE_FLOAT:
        raise Damaged("an image's texels are not numbers")
    return "float"

"""The formats of texels: one, two or four channels of a numpy scalar."""

from __future__ import annotations

from typing import NamedTuple


class Format(NamedTuple):
    name: str  # GLSL's
    vulkan: str  # VkFormat's
    scalar: str  # numpy's
    channels: int
    normalized: bool  # integers that kernels see as fractions
    sampled_type: str  # what kernels see: "float", "int" or "uint"


# numpy's kind, the widths in bits, GLSL's suffix, Vulkan's suffix, and what kernels see.
_FAMILIES = (
    ("float", (16, 32), "f", "SFLOAT", "float"),
    ("uint", (8, 16), "", "UNORM", "float"),
    ("int", (8, 16), "_snorm", "SNORM", "float"),
    ("uint", (8, 16, 32), "ui", "UINT", "uint"),
    ("int", (8, 16, 32), "i", "SINT", "int"),
)

FORMATS = tuple(
    Format(
        name=f"{letters.lower()}{bits}{glsl}",
        vulkan=f"FORMAT_{''.join(f'{letter}{bits}' for letter in letters)}_{vulkan}",
        scalar=f"{kind}{bits}",
        channels=len(letters),
        normalized=kind != seen,
        sampled_type=seen,
    )
    for kind, widths, glsl, vulkan, seen in _FAMILIES
    for bits in widths
    for letters in ("R", "RG", "RGBA")
)

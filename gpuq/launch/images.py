"""Whether an image or an array fits a binding that reads texels. Vulkan would only misread it."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from gpuq._errors import ArgumentError, UnsupportedError
from gpuq.data.image import Image, find_format
from gpuq.device.formats import FORMATS, Format
from gpuq.kernel.images import ImageType
from gpuq.scheduler.core.device import OpenDevice

_BY_NAME = {each.name: each for each in FORMATS}


def blank(declared: ImageType) -> np.ndarray[Any, Any]:
    """One zero texel that fits."""
    format = _BY_NAME[declared.format] if declared.format else None
    shape = (1, 1, 1) if declared.dim == "3d" else (1, 1)
    if format is None:
        return np.zeros((*shape, 1), f"{declared.sampled_type}32")
    return np.zeros((*shape, format.channels), format.scalar)


def check_image(label: str, declared: ImageType, image: Image) -> None:
    dim = "3d" if image._form.volume else "2d"
    if dim != declared.dim:
        wanted = "(d, h, w, channels)" if dim == "2d" else "(h, w) or (h, w, channels)"
        raise ArgumentError(
            f"{label} is a {dim} image of shape {image.shape}, but the shader's is "
            f"{declared.dim}. Give it the shape {wanted}."
        )
    _check_format(label, declared, image._form.format)


def texel_format(
    label: str, declared: ImageType, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Format:
    """The format in which to see an array as a texel buffer.

    Where the shader names none, a last axis of up to 4 counts the channels.
    """
    channels = shape[-1] if len(shape) > 1 and shape[-1] <= 4 else 1
    if declared.format is not None and channels == 1:
        channels = _BY_NAME[declared.format].channels
    if not prod(shape) or prod(shape) % channels:
        raise ArgumentError(
            f"{label} has shape {shape}, but must be one or more texels of {channels} channels. "
            f"Give it the shape (n, {channels})."
        )
    format = find_format(label, dtype, channels, declared.sampled_type == "float")
    _check_format(label, declared, format)
    return format


def check_use(label: str, opened: OpenDevice, format: Format, use: str) -> None:
    if use not in opened.logical.images.uses(format):
        raise UnsupportedError(
            f"{label} has the format {format.name}, which {opened.device} cannot use in a "
            f"{use.replace('_', ' ')}. Use another dtype or number of channels."
        )


def choose_filter(label: str, opened: OpenDevice, format: Format, asked: str | None) -> str:
    """With none asked for, linear wherever the format allows it."""
    able = "linear" in opened.logical.images.uses(format)
    if asked == "linear" and not able:
        kind = UnsupportedError if format.sampled_type == "float" else ArgumentError
        raise kind(
            f"{label} has the format {format.name}, which {opened.device} cannot filter. "
            'Use .sampled("nearest").'
        )
    return asked or ("linear" if able else "nearest")


def check_filterable(label: str, opened: OpenDevice, formats: set[Format]) -> None:
    """Which texture a separate sampler meets is not known, but a linear one must suit some."""
    if all("linear" not in opened.logical.images.uses(format) for format in formats):
        names = ", ".join(sorted(format.name for format in formats))
        raise ArgumentError(
            f"{label} is a linear sampler, but {opened.device} can filter none of the kernel's "
            f'textures ({names}). Use .sampled("nearest").'
        )


def _check_format(label: str, declared: ImageType, format: Format) -> None:
    if declared.format not in (None, format.name):
        wanted = _BY_NAME[declared.format or ""]
        small = not wanted.scalar.startswith("float") and not wanted.scalar.endswith("32")
        raise ArgumentError(
            f"{label} has the format {format.name}, but the shader's is {wanted.name}. Use "
            f"{wanted.channels} channel{'s' * (wanted.channels > 1)} of {wanted.scalar}"
            f"{f', with normalized={wanted.normalized}' if small else ''}."
        )
    if declared.sampled_type != format.sampled_type:
        raise ArgumentError(
            f"{label} has the format {format.name}, which reads as {format.sampled_type}, but the "
            f"shader reads {declared.sampled_type}. Change its dtype, or `normalized`."
        )

"""Whether an array's bytes mean to a shader what they mean to numpy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuq.kernel.layout import Layout, padded
from gpuq.kernel.scalars import complex_part, conversion, is_extension, standard_kind

_LONGEST_VECTOR = 4
# A tag has one bit for a scalar's size, and above those, bits for the sorts of scalar in a shader.
# ENCODED is a float that numpy lacks, such as bfloat16.
_FLOAT, _SIGNED, _UNSIGNED, _ENCODED = (1 << bit for bit in range(9, 13))
_SIZES = _FLOAT - 1
_SORTS = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED}

Tags = np.ndarray[Any, np.dtype[np.uint16]]


def array_member(block: Layout) -> Layout | None:
    """The array that is all of `block`, as in most storage buffers."""
    if len(block.members) == 1:
        _, offset, layout = block.members[0]
        if offset == 0 and layout.element is not None:
            return layout
    return None


def item_dtype(block: Layout) -> np.dtype[Any] | None:
    """The dtype to make an array with: that of one element, or else of the whole block."""
    array = array_member(block)
    if array is not None and array.element is not None:
        return padded(array.element, array.stride)
    if len(block.members) == 1 and block.members[0].offset == 0:
        return block.members[0].layout.dtype
    return block.dtype


def objection(
    block: Layout, dtype: np.dtype[Any], shape: tuple[int, ...], name: str, where: str
) -> str | None:
    """Why the array `name` cannot be bound to `block`, as the rest of a sentence about it."""
    wanted = item_dtype(block)
    if dtype != np.uint8 and wanted is not None:
        if dtype.names is None:
            problem = _plain(block, dtype, shape, name, where)
        elif not _record_fits(block, dtype, math.prod(shape)):
            problem = f"is {dtype}, but {where} holds {wanted}. {_use_own_dtype(name)}"
        else:
            problem = None
        if problem:
            return problem
    nbytes = dtype.itemsize * math.prod(shape)
    if nbytes < block.size:
        return f"has {nbytes} bytes, but {where} takes at least {block.size}. Pass a larger array."
    return None


def _plain(
    block: Layout, dtype: np.dtype[Any], shape: tuple[int, ...], name: str, where: str
) -> str | None:
    held = sorted(block.scalars, key=str)
    if len({_offered(block, scalar) for scalar in held}) != 1:
        mixture = " and ".join(map(str, held))
        return f"is {dtype}, but {where} holds a mix of {mixture}. {_use_own_dtype(name)}"
    scalar = held[0]
    array = array_member(block)
    part = complex_part(dtype)
    if part is not None and scalar.kind == "f":
        pair = f"complex{16 * scalar.itemsize}"
        if part != scalar and scalar.itemsize > 2:
            return (
                f"is {dtype}, but {where} holds {scalar}. {conversion(name, np.dtype(pair), dtype)}"
            )
        if part != scalar or (array and array.stride % dtype.itemsize):
            return (
                f"is {dtype}, but {where} holds {scalar}, and not in pairs. "
                f'For real and imaginary parts in turn, pass {name}.view("{scalar}").'
            )
    elif not all(_fits(_offered(block, dtype), _wanted(each)) for each in held):
        if block.encodings:
            names = " and ".join(sorted(encoding for _, encoding in block.encodings))
            return (
                f"is {dtype}, but {where} holds {names}. Convert the numpy array to that type "
                f'of ml_dtypes, or pass its raw bytes with {name}.view("uint8").'
            )
        return f"is {dtype}, but {where} holds {scalar}. {conversion(name, scalar, dtype)}"
    if array is None or array.element is None or _rows_fit(array, dtype.itemsize, shape):
        return None
    width = array.stride // scalar.itemsize
    padding = array.stride - array.element.payload
    return (
        f"is {dtype} of shape {shape}, but the elements of {where} are {array.stride} bytes apart"
        f"{f', {padding} of them padding' if padding else ''}. "
        f"Pass {scalar} of shape (n, {width})."
    )


def _rows_fit(array: Layout, itemsize: int, shape: tuple[int, ...]) -> bool:
    assert array.element is not None
    stride = array.stride
    if array.element.payload < stride:
        # Only the shape can show that the caller left room for the padding: 12 floats may be
        # three padded vec3 or four tight ones. So the last axes must span one element.
        start = 0 if array.length == 1 or len(shape) != 1 else 1
        spans = (itemsize * math.prod(shape[axis:]) for axis in range(start, len(shape) + 1))
        return stride in spans or 0 in shape
    if len(shape) > 1 and 0 < shape[-1] <= _LONGEST_VECTOR:
        row = shape[-1] * itemsize
        if row % stride and stride % row:
            return False
    return itemsize * math.prod(shape) % stride == 0


def _record_fits(block: Layout, dtype: np.dtype[Any], count: int) -> bool:
    """Each scalar of the shader meets one of its kind. Names, and fields in padding, are free."""
    array = array_member(block)
    if array is not None:
        item = item_dtype(block)
        if item is None or dtype.itemsize * count % item.itemsize:
            return False
        unit = item.base  # numpy turns an item that is itself an array into further axes.
        if dtype.itemsize % unit.itemsize:
            return False
        wanted = np.tile(_tags(unit, _wanted), dtype.itemsize // unit.itemsize)
    else:
        if block.dtype is None or dtype.itemsize < block.size:
            return False
        wanted = np.zeros(dtype.itemsize, np.uint16)
        wanted[: block.size] = _tags(block.dtype, _wanted)[: block.size]
        _, offset, last = block.members[-1]
        if last.element is not None and not last.length:
            # A header, then a runtime array: one record must hold them both.
            item = padded(last.element, last.stride)
            if item is None or count > 1:
                return False
            whole = (dtype.itemsize - offset) // last.stride
            wanted[offset : offset + whole * last.stride] = np.tile(_tags(item, _wanted), whole)
    offered = _tags(dtype, functools.partial(_offered, block))
    return bool(np.all((wanted == 0) | _fits(offered, wanted)))


def _fits(offered: int | Tags, wanted: int | Tags) -> Any:
    return offered & (wanted | _SIZES) == wanted


def _wanted(scalar: np.dtype[Any]) -> int:
    """The tag of one of a shader's scalars."""
    return 1 << scalar.itemsize | _SORTS.get(scalar.kind, _ENCODED)


def _offered(block: Layout, scalar: np.dtype[Any]) -> int:
    """The tag of one of an array's scalars, with each sort in `block` that it may stand for."""
    kind, size = standard_kind(scalar), scalar.itemsize
    if size > 8 or not scalar.isnative:
        return _SIZES
    if kind == "f":
        sorts = _FLOAT
    elif kind or issubclass(scalar.type, np.void):
        sorts = _SIGNED | _UNSIGNED | _ENCODED
    elif is_extension(scalar):
        # A shader may decode the bits itself. But it would read an int4 of -1 as an int8 of 15.
        misread = np.can_cast(scalar, np.int64) and not np.can_cast(scalar, np.uint64)
        sorts = _UNSIGNED if misread else _SIGNED | _UNSIGNED
        if {name for width, name in block.encodings if width == size} == {scalar.name}:
            sorts |= _ENCODED
    else:
        sorts = 0
    return 1 << size | sorts


def _tags(dtype: np.dtype[Any], tag: Callable[[np.dtype[Any]], int]) -> Tags:
    """One entry for each byte of an item: the tag of the scalar that starts there, or 0."""
    if dtype.subdtype is not None:
        count = math.prod(dtype.shape)
        return np.tile(_tags(dtype.base, tag), count) if count else np.zeros(0, np.uint16)
    tags = np.zeros(dtype.itemsize, np.uint16)
    if dtype.fields is not None:
        for field, offset, *_ in dtype.fields.values():
            tags[offset : offset + field.itemsize] |= _tags(field, tag)
    elif (part := complex_part(dtype)) is not None:
        tags[:: part.itemsize] = tag(part)
    else:
        tags[:1] = tag(dtype)
    return tags


def _use_own_dtype(name: str) -> str:
    return (
        "Make it with the dtype in kernel.bindings, "
        f'or pass its raw bytes with {name}.view("uint8").'
    )

"""Whether an array's bytes mean to a shader what they mean to numpy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpuq.kernel.layout import Layout, padded

_LONGEST_VECTOR = 4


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
    if len({_tag(scalar) for scalar in held}) != 1:
        mixture = " and ".join(map(str, held))
        return f"is {dtype}, but {where} holds a mix of {mixture}. {_use_own_dtype(name)}"
    scalar = held[0]
    array = array_member(block)
    if dtype.kind == "c" and scalar.kind == "f":
        pair = f"complex{16 * scalar.itemsize}"
        if dtype.itemsize != 2 * scalar.itemsize and scalar.itemsize > 2:
            return (
                f'is {dtype}, but {where} holds {scalar}. Convert it with {name}.astype("{pair}").'
            )
        if dtype.itemsize != 2 * scalar.itemsize or (array and array.stride % dtype.itemsize):
            return (
                f"is {dtype}, but {where} holds {scalar}, and not in pairs. "
                f'For real and imaginary parts in turn, pass {name}.view("{scalar}").'
            )
    elif _tag(dtype) != _tag(scalar):
        return f'is {dtype}, but {where} holds {scalar}. Convert it with {name}.astype("{scalar}").'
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
        wanted = np.tile(_tags(unit), dtype.itemsize // unit.itemsize)
    else:
        if block.dtype is None or dtype.itemsize < block.size:
            return False
        wanted = np.zeros(dtype.itemsize, np.uint8)
        wanted[: block.size] = _tags(block.dtype)[: block.size]
        _, offset, last = block.members[-1]
        if last.element is not None and not last.length:
            # A header, then a runtime array: one record must hold them both.
            item = padded(last.element, last.stride)
            if item is None or count > 1:
                return False
            whole = (dtype.itemsize - offset) // last.stride
            wanted[offset : offset + whole * last.stride] = np.tile(_tags(item), whole)
    return bool(np.all((wanted == 0) | (wanted == _tags(dtype))))


def _tag(scalar: np.dtype[Any]) -> int:
    """Equal for scalars that may stand for each other, and never 0."""
    if scalar.kind not in "biufV" or scalar.itemsize > 8 or not scalar.isnative:
        return 255
    return scalar.itemsize + (16 if scalar.kind == "f" else 0)


def _tags(dtype: np.dtype[Any]) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """One entry for each byte of an item: the tag of the scalar that starts there, or 0."""
    if dtype.subdtype is not None:
        count = math.prod(dtype.shape)
        return np.tile(_tags(dtype.base), count) if count else np.zeros(0, np.uint8)
    tags = np.zeros(dtype.itemsize, np.uint8)
    if dtype.fields is not None:
        for field, offset, *_ in dtype.fields.values():
            tags[offset : offset + field.itemsize] |= _tags(field)
    elif dtype.kind == "c":
        tags[:: dtype.itemsize // 2] = _tag(np.empty(0, dtype).real.dtype)
    else:
        tags[:1] = _tag(dtype)
    return tags


def _use_own_dtype(name: str) -> str:
    return (
        "Make it with the dtype in kernel.bindings, "
        f'or pass its raw bytes with {name}.view("uint8").'
    )

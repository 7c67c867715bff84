"""The arithmetic of views: where an index, a new shape or a broadcast puts the elements.

Strides and offsets are in bytes, as in numpy.
"""

from __future__ import annotations

import numbers
import operator
from math import prod
from typing import Any

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._wording import MASK, shown

Shape = tuple[int, ...]

MOST_DIMENSIONS = 32
_MOST_OF_A_VIEW = 64  # an op adds axes to its operands


class BufferIndexError(ArgumentError, IndexError):
    """An IndexError too, as numpy's is."""


def row_major(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(length, 1)
    strides.reverse()
    return tuple(strides)


def is_row_major(shape: Shape, strides: Shape, itemsize: int) -> bool:
    for axis in range(len(shape) - 1, -1, -1):
        if shape[axis] != 1 and strides[axis] != itemsize:
            return 0 in shape
        itemsize *= shape[axis]
    return True


def reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """How far the lowest element lies below the first, and the highest above it."""
    below = above = 0
    for axis in range(len(shape)):
        distance = (shape[axis] - 1) * strides[axis]
        if distance < 0:
            below -= distance
        else:
            above += distance
    return below, above


def indexed(shape: Shape, strides: Shape, key: Any) -> tuple[int, Shape, Shape]:
    """What a basic index picks: the offset of its first element, its shape and its strides."""
    keys = key if isinstance(key, tuple) else (key,)
    taken = ellipses = 0
    for index in keys:
        ellipses += index is Ellipsis
        taken += index is not Ellipsis and index is not None
    if taken > len(shape) or ellipses > 1:
        problem = "more than one ellipsis" if ellipses > 1 else "too many indices"
        raise BufferIndexError(f"[{_spelt(keys)}] has {problem} for shape {shape}.")
    offset = axis = 0
    lengths: list[int] = []
    steps: list[int] = []
    for index in keys if ellipses else (*keys, Ellipsis):
        if index is None:
            lengths.append(1)
            steps.append(0)
        elif index is Ellipsis:
            lengths += shape[axis : axis + len(shape) - taken]
            steps += strides[axis : axis + len(shape) - taken]
            axis += len(shape) - taken
        else:
            first, count, step = _pick(index, shape[axis], axis)
            offset += first * strides[axis]
            if step:
                lengths.append(count)
                steps.append(strides[axis] * (step if count > 1 else 1))
            axis += 1
    if len(lengths) > _MOST_OF_A_VIEW:
        raise BufferIndexError(f"[{_spelt(keys)}] would give over {_MOST_OF_A_VIEW} axes.")
    return offset, tuple(lengths), tuple(steps)


def reshaped(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """The strides of the same elements in a new shape, or None if no strides give that."""
    runs: list[list[int]] = []  # the axes that merge, the last first: their length and stride
    for length, stride in zip(shape[::-1], strides[::-1], strict=True):
        if runs and stride == prod(runs[len(runs) - 1]):
            runs[len(runs) - 1][0] *= length
        elif length > 1:
            runs.append([length, stride])
    result: list[int] = []
    left, stride = 1, 0
    for length in new[::-1]:
        if left == 1 and length > 1:
            left, stride = runs.pop(0)
        if left % length:
            return None
        result.append(stride)
        left, stride = left // length, stride * length
    return tuple(result[::-1])


def broadcast(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """The strides that repeat the elements over a new shape, or None if numpy would refuse."""
    extra = len(new) - len(shape)
    if extra < 0 or any([n not in (1, m) for n, m in zip(shape, new[extra:], strict=True)]):  # noqa: C419
        return None
    return (0,) * extra + tuple([s * (n != 1) for n, s in zip(shape, strides, strict=True)])


def to_axes(label: str, given: Any, shape: Shape) -> Shape:
    """An axis or several, each from 0 up."""
    axes = []
    for each in given if isinstance(given, (tuple, list)) else (given,):
        is_int = type(each) is int or isinstance(each, np.integer)
        if not is_int or not -len(shape) <= each < len(shape):
            valid = f"from {-len(shape)} to {len(shape) - 1}" if shape else "none"
            raise ArgumentError(
                f"{label}: an axis is {shown(each)}, but the axes of shape {shape} are {valid}."
            )
        axes.append(operator.index(each) % len(shape))
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{label}: the axes {tuple(given)} name one twice. Give each once.")
    return tuple(axes)


def _pick(index: Any, length: int, axis: int) -> tuple[int, int, int]:
    """The first element that `index` takes of an axis, how many, and their step. An int's is 0."""
    try:
        if isinstance(index, slice):
            taken = range(*index.indices(length))
            return taken.start, len(taken), taken.step
        if not isinstance(index, (bool, np.bool_)):
            position = operator.index(index)
            if -length <= position < length:
                return position % length, 1, 0
    except (TypeError, ValueError):
        pass
    way_out = "Give an int within it, or a slice."
    is_list = isinstance(index, (list, tuple))
    if is_list or (hasattr(index, "shape") and not isinstance(index, np.generic)):
        way_out = f"To read at such positions, use gpuq.ops.take(buffer, indices, axis={axis})."
        first = index[0] if is_list and index else index
        if isinstance(first, bool) or getattr(first, "dtype", None) == np.dtype(bool):
            way_out = MASK
    raise BufferIndexError(
        f"Axis {axis}, of length {length}, cannot be indexed by {_spelt((index,))}. {way_out}"
    )


def _spelt(keys: tuple[Any, ...]) -> str:
    """The indices as they are written between brackets."""
    texts = []
    for key in keys:
        if isinstance(key, slice):
            ends = ["" if end is None else str(end) for end in (key.start, key.stop, key.step)]
            texts.append(":".join(ends).removesuffix(":"))
        elif key is Ellipsis:
            texts.append("...")
        else:
            texts.append(str(key) if isinstance(key, numbers.Number) else shown(key))
    return ", ".join(texts)

"""Checks on the arrays, shapes, types and values that users pass."""

from __future__ import annotations

import operator
import reprlib
import sys
from typing import Any

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._memory.raw import Array, native
from gpuq._scheduler.job import Work

_MOST_DIMENSIONS = 32


def misplaced(label: str, value: object, wanted: str) -> ArgumentError:
    if isinstance(value, Work):
        return ArgumentError(
            f"{label} is a Job ({value.name}), but must be {wanted}. "
            "Await the job, or call its .result(), and pass what that returns."
        )
    return ArgumentError(
        f"{label} is {type(value).__name__} {reprlib.repr(value)}, but must be {wanted}."
    )


def check_array(label: str, array: Array) -> None:
    """Refuse an array whose bytes are not the whole of its meaning."""
    if type(array) is not np.ndarray:
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(array, masked.MaskedArray):
            raise ArgumentError(
                f"{label} is a masked array, and a device would not see the mask. "
                "Pass its .filled(value) or its .data."
            )
    check_dtype(label, array.dtype)


def check_dtype(label: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or not dtype.itemsize:
        raise ArgumentError(
            f"{label} has dtype {dtype}, which is not plain bytes. "
            "Use a numeric or structured dtype."
        )


def to_array(label: str, value: Any, dtype: Any = None) -> Array:
    """`value` as an array, without a copy where it is one."""
    if isinstance(value, Work):
        raise misplaced(label, value, "an array")
    if isinstance(value, np.ndarray):
        check_array(label, value)
        if dtype is None:
            return value
    try:
        array = np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"{label} cannot be made an array: {error}") from None
    check_array(label, array)
    return array


def to_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        result = np.dtype(dtype)
    except (TypeError, ValueError):
        raise ArgumentError(f'{dtype!r} is not a dtype. Give one such as "float32".') from None
    check_dtype("a buffer", result)
    return native(result)


def to_layout(shape: Any, dtype: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and element type, with a sub-array dtype unfolded as numpy does."""
    try:
        lengths = (shape,) if hasattr(shape, "__index__") and not np.ndim(shape) else tuple(shape)
        lengths = tuple([operator.index(length) for length in lengths])
    except TypeError:
        lengths = (-1,)
    if len(lengths) > _MOST_DIMENSIONS or not all(0 <= each < 1 << 62 for each in lengths):
        raise ArgumentError(
            f"{reprlib.repr(shape)} is not a shape. "
            f"Give an int or up to {_MOST_DIMENSIONS} ints, each from 0 to 2**62."
        )
    element = to_dtype(dtype)
    return lengths + element.shape, element.base


def to_pattern(value: Any, dtype: np.dtype[Any]) -> bytes:
    """One element's bytes. Floats may be rounded, but no other change of value is allowed."""
    if isinstance(value, Work):
        raise misplaced("fill: the value", value, "a number")
    element = np.zeros((), dtype)
    try:
        fits = _holds(dtype, value)
        if fits:
            with np.errstate(over="raise", invalid="raise"):
                element[()] = value
            fits = _same(element, value)
    except (TypeError, ValueError, ArithmeticError, IndexError):
        fits = False
    if not fits:
        raise ArgumentError(
            f"fill: {reprlib.repr(value)} is not one {dtype} value. Convert it yourself, or use "
            "upload(array, out=buffer) for several values."
        )
    return element.tobytes()


def _holds(dtype: np.dtype[Any], value: Any) -> bool:
    """Whether numpy can assign it without a warning."""
    if dtype.names is not None:
        return all(_holds(dtype[name], part) for name, part in _fields(dtype, value))
    given = np.asarray(value)
    return given.ndim <= dtype.ndim and (given.dtype.kind != "c" or dtype.base.kind == "c")


def _same(element: Array, value: Any) -> bool:
    if element.dtype.names is not None:
        return all(_same(element[name], part) for name, part in _fields(element.dtype, value))
    given = np.asarray(value)
    if element.dtype.kind in "fc":
        return given.dtype.kind in "biufc" or isinstance(value, int)
    return bool(np.all(element == given)) or element.dtype.kind in "mM"


def _fields(dtype: np.dtype[Any], value: Any) -> list[tuple[str, Any]]:
    each = isinstance(value, tuple | np.void)
    return [(name, value[i] if each else value) for i, name in enumerate(dtype.names or ())]

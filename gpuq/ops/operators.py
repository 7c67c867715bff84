"""A buffer's arithmetic: numpy's types and results, each in one run of a function of numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._wording import shown
from gpuq.compiler.intrinsics import require
from gpuq.compiler.source import pin
from gpuq.data.buffer import Buffer
from gpuq.ops.dtypes import (
    FLOAT32,
    INT64,
    DType,
    casts_to,
    check_number,
    common,
    computed,
    rank,
    real,
)
from gpuq.ops.maps import broadcast_shape, mapper
from gpuq.ops.script import Script

pin(__name__)

# Each of these gets a kernel of its own, which multiplies or takes a root, and so is exact.
PLAIN_POWERS = (-2, -1, -0.5, 0.5, 1, 2, 3, 4)
NEGATIVE_POWER = "An integer has no negative power. Make an operand a float, as b * 1.0 does."


def add(a: Any, b: Any, number: Any) -> Any:
    return number(a) + number(b)


def subtract(a: Any, b: Any, number: Any) -> Any:
    return number(a) - number(b)


def multiply(a: Any, b: Any, number: Any) -> Any:
    return number(a) * number(b)


def divide(a: Any, b: Any, number: Any) -> Any:
    return number(a) / number(b)


def floor_divide(a: Any, b: Any, number: Any) -> Any:
    return number(a) // number(b) if np.dtype(number).kind == "f" or b else 0


def remainder(a: Any, b: Any, number: Any) -> Any:
    return number(a) % number(b) if np.dtype(number).kind == "f" or b else 0


def power(a: Any, b: Any, number: Any) -> Any:
    if np.dtype(number).kind != "f":
        require(number(b) >= 0, NEGATIVE_POWER, 0, 0)
    return number(a) ** number(b)


def plain_power(a: Any, b: Any, number: Any) -> Any:
    return number(a) ** b


def negative(a: Any, number: Any) -> Any:
    return -number(a)


def absolute(a: Any, number: Any) -> Any:
    return abs(number(a))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": add, "-": subtract, "*": multiply, "/": divide, "//": floor_divide, "%": remainder,
    "**": power, "unary -": negative, "abs": absolute,
}  # fmt: skip


class Number(NamedTuple):
    """An operand that is no buffer: which of the two it is, and its value in the result's type."""

    position: int
    value: Any
    fixed: bool


@functools.lru_cache(1024)
def result_type(symbol: str, dtype: DType, other: Any = None) -> DType:
    """`other` is the other operand's dtype, or the type of a Python number."""
    op = FUNCTIONS[symbol].__name__
    dtypes = [dtype] + ([other] if isinstance(other, np.dtype) else [])
    for each in dtypes:
        check_number(op, "an operand", each)
    result = common(*dtypes)
    if other is float:
        result = real(result)
    elif other is int and result.kind == "b":
        result = FLOAT32 if symbol == "/" else INT64
    if symbol == "/" and max(map(rank, dtypes)) < 2:
        return max(map(real, dtypes), key=lambda each: each.itemsize)
    if result.kind == "b" and symbol in ("-", "unary -"):
        raise ArgumentError(
            f'{op}: bools have no minus. Convert one with gpuq.ops.astype(b, "int32").'
        )
    return np.dtype(np.int8) if result.kind == "b" and symbol in ("//", "%", "**") else result


def to_type(symbol: str, value: Any, dtype: DType) -> Any:
    """As a numpy scalar. A float may be rounded, but an integer must fit."""
    op = FUNCTIONS[symbol].__name__
    try:
        if dtype.kind not in "iu":
            return dtype.type(float(value))
        least, most = _bounds(dtype)
        if least <= int(value) <= most:
            return dtype.type(value)
    except OverflowError:
        pass
    raise ArgumentError(
        f"{op}: {shown(value)} does not fit {dtype}. Convert the buffer with gpuq.ops.astype, or "
        "give the number a wider type, as np.int64(v) does."
    )


def write(script: Script, *given: Any) -> None:
    """Its inputs are followed by the symbol, and by a `Number` or None."""
    *inputs, symbol, number = given
    function, names = FUNCTIONS[symbol], ["a", "b"]
    numbers, others, constants = {}, dict[str, Any](), ["number"]
    if number is None:
        dtype = result_type(symbol, *[each.dtype for each in inputs])
    else:
        dtype, name = number.value.dtype, names.pop(number.position)
        if number.fixed:
            function, others[name] = plain_power, float(number.value)
            constants.append(name)
        else:
            numbers[name] = number.value
    views = dict(zip(names, inputs, strict=False))
    shape, (out, *_) = broadcast_shape(script.op, views), script.outs or [None]
    if out is not None:
        check_in_place(symbol, out[0], shape, dtype)
    for each in (dtype, *[view.dtype for view in inputs]):
        script.require(each)
    result = script.returns(shape, dtype, elementwise=True)
    others |= views | {"number": computed(dtype).type}
    brief = function not in (power, floor_divide, remainder)
    mapper(function, *constants).write(script, numbers, others, [result], brief)


def check_in_place(symbol: str, out: Buffer, shape: tuple[int, ...], dtype: DType) -> None:
    if shape != out.shape or not casts_to(dtype, out.dtype):
        raise ArgumentError(
            f"a {symbol}= b: the result is {dtype} of shape {shape}, which 'a', {out.dtype} of "
            f"shape {out.shape}, cannot hold. Write a = a {symbol} b."
        )


@functools.cache
def _bounds(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return limits.min, limits.max

"""Python's operators on numbers, with numpy's results."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuq.compiler import inlined, integers, library
from gpuq.compiler.builder import Bounds, Builder, Value, known
from gpuq.compiler.conversions import convert, together, wrapped
from gpuq.compiler.types import BOOL, FLOAT64, INT, PYTHON_BOOL, Refusal, Type, promote
from gpuq.kernel.opcodes import Glsl, Op

_PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow,
    "<<": operator.lshift, ">>": operator.rshift,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_INTEGER: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "+": integers.add, "-": integers.subtract, "*": integers.multiply,
    "//": integers.floor_divide, "%": integers.remainder,
    "<<": integers.shift_left, ">>": integers.shift_right,
    "&": integers.bitwise_and, "|": integers.bitwise_or, "^": integers.bitwise_xor,
}  # fmt: skip
_LOGICAL = {"&": Op.LOGICAL_AND, "|": Op.LOGICAL_OR, "^": Op.LOGICAL_NOT_EQUAL}
_COMPARISONS = {
    "<": {"i": Op.S_LESS, "u": Op.U_LESS, "f": Op.F_LESS},
    "<=": {"i": Op.S_LESS_EQUAL, "u": Op.U_LESS_EQUAL, "f": Op.F_LESS_EQUAL},
    "==": {"i": Op.I_EQUAL, "u": Op.I_EQUAL, "f": Op.F_EQUAL},
    "!=": {"i": Op.I_NOT_EQUAL, "u": Op.I_NOT_EQUAL, "f": Op.F_UNORDERED_NOT_EQUAL},
}
_MOST_FOLDED_BITS = 4096
_MOST_UNROLLED_POWER = 64


def binary(b: Builder, symbol: str, x: Value, y: Value) -> Value:
    if x.type.kind == y.type.kind == "b":
        return _logical(b, symbol, x, y)
    if (folded := _folded(symbol, x, y)) is not None:
        return b.number(folded)
    if symbol == "**":
        return _power(b, x, y)
    type_ = _result_type(x.type, y.type)
    if symbol == "/" and type_.integer:
        if y.words is None:
            integers.check_divisor(b, y if y.type.integer else convert(b, y, INT))
        type_ = real_type(b, type_)
    x, y = convert(b, x, type_), convert(b, y, type_)
    if type_.integer:
        return _INTEGER[symbol](b, x, y)
    if symbol in ("+", "-"):
        return _sum(b, symbol, x, y)
    if symbol == "*":
        product = b.op(Op.F_MUL, type_, x, y)
        product.origin = "*", x, y
        return product
    if symbol == "/":
        return _divide(b, x, y)
    if symbol in ("//", "%"):
        routine = library.floor_divide if symbol == "//" else library.modulo
        return convert(b, b.routine(routine, x, y), type_)
    raise Refusal(f"{symbol} needs integers, but has a float. Use int(v).")


def negative(b: Builder, x: Value) -> Value:
    if x.type.kind == "b":
        raise Refusal("A bool has no minus. Use `not v`, or -int(v).")
    if x.constant is not None and (x.type.weak or x.type.kind == "f"):
        return known(x.type, -x.constant)
    if x.type.kind == "f":
        return b.op(Op.F_NEGATE, x.type, x)
    return binary(b, "-", known(INT, 0), x)


def invert(b: Builder, x: Value) -> Value:
    if x.type == BOOL:
        return b.negation(x).but(type=BOOL)
    if not x.type.integer:
        raise Refusal("~ needs an integer, or a bool from an array. Use `not v`, or ~int(v).")
    if x.constant is not None and x.type.weak:
        return known(INT, ~x.constant)
    bounds = (~x.hi, ~x.lo) if x.type.kind == "i" else None
    return b.op(Op.NOT, _result_type(x.type, x.type), x, bounds=bounds)


def absolute(b: Builder, x: Value) -> Value:
    if x.constant is not None and x.type.weak:
        return b.number(abs(x.constant))
    if x.type.kind == "f":
        return b.extended(Glsl.F_ABS, x.type, x)
    if x.lo >= 0:
        return x
    result = b.select(compare(b, "<", x, known(INT, 0)), negative(b, x), x)
    if x.type.weak or x.lo > x.type.bounds[0]:
        result.lo = 0
    return result


def extreme(b: Builder, symbol: str, x: Value, y: Value) -> Value:
    """Python's `min` for "<" and its `max` for ">", which keep the first unless it is beaten."""
    x, y = together(b, x, y)
    if x.constant is not None and y.constant is not None:
        return y if _PYTHON[symbol](y.constant, x.constant) else x
    if not x.type.integer:
        return b.select(compare(b, symbol, y, x), y, x)
    codes = {"<i": Glsl.S_MIN, "<u": Glsl.U_MIN, ">i": Glsl.S_MAX, ">u": Glsl.U_MAX}
    result, pick = (
        b.extended(codes[symbol + x.type.kind], x.type, x, y),
        min if symbol == "<" else max,
    )
    result.lo, result.hi, result.sure = pick(x.lo, y.lo), pick(x.hi, y.hi), x.sure and y.sure
    return result


def compare(b: Builder, symbol: str, x: Value, y: Value) -> Value:
    if symbol in (">", ">="):
        return compare(b, symbol.replace(">", "<"), y, x)
    truth = PYTHON_BOOL if x.type.weak and y.type.weak else BOOL
    x, y = (convert(b, each, INT) if each.type.kind == "b" else each for each in (x, y))
    type_, test = promote(x.type, y.type), _PYTHON[symbol]
    if type_.kind == "f":
        x, y = convert(b, x, type_), convert(b, y, type_)
    if x.constant is not None and y.constant is not None:
        return known(truth, test(x.constant, y.constant))
    if type_.integer and (x.hi < y.lo or y.hi < x.lo):
        # It is no constant all the same, so that both branches are translated, whatever the bounds.
        return Value(truth, b.writer.constant(BOOL, test(x.lo, y.lo)), True)
    if type_.kind == "u" and min(x.lo, y.lo) < 0:
        # As in numpy, a negative Python int is less than every unsigned one.
        below = compare(b, "<", x if x.lo < 0 else y, known(INT, 0))
        rest = b.op(_COMPARISONS[symbol]["u"], truth, wrapped(b, x, type_), wrapped(b, y, type_))
        return b.select(below, known(truth, test(x.lo, y.lo)), rest)
    codes = _COMPARISONS[symbol]
    result = b.op(codes[type_.kind], truth, convert(b, x, type_), convert(b, y, type_))
    if type_.integer and symbol in ("<", "<="):
        result.implies = _ordered(y, x, symbol == "<="), _ordered(x, y, symbol == "<")
    return result


def real_type(b: Builder, type_: Type) -> Type:
    """The float that a function of a number of this type gives."""
    if type_.kind == "f":
        return type_
    return FLOAT64 if type_.bits == 64 else b.real._replace(weak=type_.weak)


def square_root(b: Builder, x: Value) -> Value:
    type_ = x.type
    root = b.extended(Glsl.SQRT, type_, x)
    if _is_rough(b, type_):
        slope = b.op(Op.F_MUL, type_, known(type_, 0.5), b.extended(Glsl.INVERSE_SQRT, type_, x))
        root = _refined(b, root, root, x, slope)
        root.origin = "sqrt", x
    return root


def _result_type(x: Type, y: Type) -> Type:
    type_ = promote(x, y)
    return type_._replace(loaded="") if type_.loaded == "narrow" else type_


def _ordered(low: Value, high: Value, strictly: bool) -> Bounds:
    """What follows from the one being less than the other."""
    sure = low.sure and high.sure
    bounds = {
        (low.id, low.type.kind): (low.lo, min(low.hi, high.hi - strictly), sure),
        (high.id, high.type.kind): (max(high.lo, low.lo + strictly), high.hi, sure),
    }
    return {key: each for key, each in bounds.items() if key[0] and each[0] <= each[1]}


def _logical(b: Builder, symbol: str, x: Value, y: Value) -> Value:
    if symbol not in _LOGICAL:
        raise Refusal(
            f"{symbol} between two bools means one thing to Python and another to numpy. "
            "Use int(v) to count, or `and`, `or` and `!=`."
        )
    type_ = promote(x.type, y.type)
    if x.constant is not None and y.constant is not None:
        return known(type_, _PYTHON[symbol](x.constant, y.constant))
    return b.op(_LOGICAL[symbol], type_, x, y)


def _folded(symbol: str, x: Value, y: Value) -> float | None:
    """What Python makes of two constants of its own. An error is left for the kernel to meet."""
    if x.constant is None or y.constant is None or not (x.type.weak and y.type.weak):
        return None
    if symbol in ("**", "<<", "*") and x.type.integer and y.type.integer:
        bits = x.constant.bit_length()
        sizes = {"**": (bits - 1) * y.constant, "<<": bits and y.constant, "*": bits}
        if sizes[symbol] > _MOST_FOLDED_BITS:
            raise Refusal(f"This makes an integer of over {_MOST_FOLDED_BITS} bits. Use a float.")
    with contextlib.suppress(ArithmeticError, TypeError, ValueError):
        result = _PYTHON[symbol](x.constant, y.constant)
        return result if isinstance(result, int | float) else None
    return None


def _sum(b: Builder, symbol: str, x: Value, y: Value) -> Value:
    """Drivers are told to round each operation, so a multiplication is fused with it here."""
    type_ = x.type
    if not b.target.exact:
        for product, other, sign in ((y, x, symbol), (x, y, "+")):
            if product.origin is not None and product.origin[0] == "*":
                _, p, q = product.origin
                p = negative(b, p) if sign == "-" else p
                other = negative(b, other) if sign != symbol else other
                return b.extended(Glsl.FMA, type_, p, q, other)
    return b.op(Op.F_ADD if symbol == "+" else Op.F_SUB, type_, x, y)


def _is_rough(b: Builder, type_: Type) -> bool:
    return type_.bits == 32 and not b.target.exact


def _divide(b: Builder, x: Value, y: Value) -> Value:
    type_ = x.type
    if not _is_rough(b, type_):
        return b.op(Op.F_DIV, type_, x, y)
    if x.constant == 1:  # which has an exact result only where the device gives that too
        if y.origin is not None and y.origin[0] == "sqrt":
            return b.extended(Glsl.INVERSE_SQRT, type_, y.origin[1])
        return b.op(Op.F_DIV, type_, x, y)
    if y.constant is None or not 2.0**-100 < abs(y.constant) < 2.0**100:
        inverse = b.op(Op.F_DIV, type_, known(type_, 1), y)
        return _refined(b, b.op(Op.F_DIV, type_, x, y), y, x, inverse)
    inverse = known(type_, float(1 / np.float32(y.constant)))
    quotient = b.op(Op.F_MUL, type_, x, inverse)
    return (
        quotient if abs(math.frexp(y.constant)[0]) == 0.5 else _refined(b, quotient, y, x, inverse)
    )


def _refined(b: Builder, guess: Value, factor: Value, goal: Value, slope: Value) -> Value:
    """One step of Newton's method for `guess * factor == goal`.

    A GPU's quotient or root may be a little off even where it is whole: int(49 / 49) would be 0.
    """
    type_ = guess.type
    error = b.extended(Glsl.FMA, type_, negative(b, factor), guess, goal)
    better = b.extended(Glsl.FMA, type_, error, slope, guess)
    # That is NaN for infinities, and may lose the sign of a zero.
    return b.select(b.op(Op.F_ORDERED_NOT_EQUAL, BOOL, better, guess), better, guess)


def _power(b: Builder, x: Value, y: Value) -> Value:
    type_, exponent = _result_type(x.type, y.type), y.constant
    if type_.integer and exponent is not None and exponent < 0:
        if not type_.weak:
            raise Refusal("An integer has no negative power. Use float(v) ** n.")
        integers.check_divisor(b, convert(b, x, type_))
        type_ = b.real
    x = convert(b, x, type_)
    if exponent is not None and abs(exponent) <= _MOST_UNROLLED_POWER and exponent == int(exponent):
        result = _multiplied(b, x, abs(int(exponent)))
        return _divide(b, known(type_, 1), result) if exponent < 0 else result
    if type_.kind == "f" and exponent in (0.5, -0.5, 1.5, -1.5):
        root = square_root(b, x)
        root = root if exponent > 0 else _divide(b, known(type_, 1), root)
        return _multiplied(b, root, int(2 * abs(exponent)))
    y = convert(b, y, type_)
    if type_.kind == "f":
        return convert(b, b.routine(library.power, x, y), type_)
    positive = compare(b, ">=", y, known(INT, 0))
    b.check(positive, "An integer has no negative power. Use float(v) ** n.")
    return convert(b, b.routine(inlined.power, x, y), type_)


def _multiplied(b: Builder, x: Value, count: int) -> Value:
    if count < 2:
        return x if count else known(x.type, 1)
    half = _multiplied(b, x, count // 2)
    square = binary(b, "*", half, half)
    return binary(b, "*", square, x) if count % 2 else square

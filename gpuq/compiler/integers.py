"""Arithmetic on two integers of one type. numpy's wrap round, and Python's are checked.

Each result has bounds. They spare most checks, and most of the work of rounding down.
"""

from __future__ import annotations

from collections.abc import Iterable

from gpuq.compiler.builder import TRUE, Builder, Value, known
from gpuq.compiler.types import BOOL, UINT32, Type
from gpuq.kernel.opcodes import Op

_OVERFLOW = (
    "A Python int has overflowed, since in a kernel it has 32 bits. Cast an operand: np.int64(v) "
    "has more room, and np.uint32(v) wraps round."
)
BY_ZERO = "An integer is divided by zero."


def add(b: Builder, x: Value, y: Value) -> Value:
    if x.constant == 0 or y.constant == 0:
        return y if x.constant == 0 else x
    result, overflows = _bounded(b, Op.I_ADD, x, y, [x.lo + y.lo, x.hi + y.hi])
    if overflows:
        _check_sum(b, y, x, result)
    return result


def subtract(b: Builder, x: Value, y: Value) -> Value:
    result, overflows = _bounded(b, Op.I_SUB, x, y, [x.lo - y.hi, x.hi - y.lo])
    if overflows:
        _check_sum(b, y, result, x)
    return result


def multiply(b: Builder, x: Value, y: Value) -> Value:
    if x.constant == 1 or y.constant == 1:
        return y if x.constant == 1 else x
    ends = [p * q for p in (x.lo, x.hi) for q in (y.lo, y.hi)]
    result, overflows = _bounded(b, Op.I_MUL, x, y, ends)
    if overflows:
        w, word = b.writer, b.type(UINT32)
        pair = w.pure(Op.S_MUL_EXTENDED, w.declare(Op.TYPE_STRUCT, word, word), b.id(x), b.id(y))
        sign = b.op(Op.SHIFT_RIGHT_ARITHMETIC, x.type, result, known(x.type, 31))
        b.check(b.op(Op.I_EQUAL, BOOL, b.part(pair, 1, x.type, False), sign), _OVERFLOW)
    return result


def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    type_ = x.type
    if _is_power_of_two(y):
        return shift_right(b, x, known(type_, y.constant.bit_length() - 1))
    y = _divisor(b, y)
    if x.lo >= 0 and y.lo >= 0:
        return b.op(Op.U_DIV, type_, x, y, bounds=(x.lo // y.hi, x.hi // y.lo))
    quotient, _, rounds = _truncated(b, x, y)
    if type_.weak and x.lo == type_.bounds[0] and y.lo <= -1 <= y.hi:
        least = b.op(Op.I_EQUAL, BOOL, x, known(type_, x.lo))
        b.check(b.negation(b.both(least, b.op(Op.I_EQUAL, BOOL, y, known(type_, -1)))), _OVERFLOW)
    result = b.select(rounds, b.op(Op.I_SUB, type_, quotient, known(type_, 1)), quotient)
    if y.lo > 0:
        return result.but(lo=min(x.lo // y.lo, 0), hi=max(x.hi // y.lo, 0), sure=x.sure and y.sure)
    return result


def remainder(b: Builder, x: Value, y: Value) -> Value:
    if _is_power_of_two(y):
        return bitwise_and(b, x, known(x.type, y.constant - 1))
    y = _divisor(b, y)
    if x.lo >= 0 and y.lo >= 0:
        return b.op(Op.U_MOD, x.type, x, y, bounds=(0, min(x.hi, y.hi - 1)))
    _, rest, rounds = _truncated(b, x, y)
    result = b.select(rounds, b.op(Op.I_ADD, x.type, rest, y), rest)
    return result.but(lo=min(0, y.lo + 1), hi=max(0, y.hi - 1), sure=y.sure)


def shift_left(b: Builder, x: Value, y: Value) -> Value:
    type_, (small, count) = x.type, _count(b, y)
    lo, hi = type_.bounds
    most = y.hi if small is TRUE else type_.bits
    least, greatest = min(x.lo, x.lo << most), max(x.hi, x.hi << most, 0)
    result = b.select(small, b.op(Op.SHIFT_LEFT, type_, x, count), known(type_, 0))
    if lo <= least and greatest <= hi:
        return result.but(lo=min(least, 0), hi=greatest, sure=x.sure and y.sure)
    if type_.weak and b.checked:
        back = b.op(Op.SHIFT_RIGHT_ARITHMETIC, type_, result, count)
        b.check(b.op(Op.I_EQUAL, BOOL, back, x), _OVERFLOW)
    return result.but(lo=0, sure=False) if type_.weak and x.lo >= 0 else result


def shift_right(b: Builder, x: Value, y: Value) -> Value:
    type_, (small, count) = x.type, _count(b, y)
    if small is TRUE:
        bounds = min(x.lo >> y.lo, x.lo >> y.hi), max(x.hi >> y.lo, x.hi >> y.hi)
    else:
        bounds = min(x.lo, 0), max(x.hi, 0)
    code = Op.SHIFT_RIGHT_ARITHMETIC if type_.kind == "i" else Op.SHIFT_RIGHT_LOGICAL
    result = b.op(code, type_, x, count, bounds=bounds)
    return result if type_.kind == "i" else b.select(small, result, known(type_, 0))


def bitwise_and(b: Builder, x: Value, y: Value) -> Value:
    masks = [each for each in (x, y) if each.lo >= 0]
    result = b.op(Op.BITWISE_AND, x.type, x, y)
    if not masks:
        return result
    mask = min(masks, key=lambda each: each.hi)
    return result.but(lo=0, hi=mask.hi, sure=mask.sure)


def bitwise_or(b: Builder, x: Value, y: Value, code: int = Op.BITWISE_OR) -> Value:
    bounds = (0, (1 << max(x.hi, y.hi).bit_length()) - 1) if min(x.lo, y.lo) >= 0 else None
    return b.op(code, x.type, x, y, bounds=bounds)


def bitwise_xor(b: Builder, x: Value, y: Value) -> Value:
    return bitwise_or(b, x, y, Op.BITWISE_XOR)


def check_divisor(b: Builder, y: Value) -> Value:
    """Gives whether it is not zero."""
    if y.lo > 0 or y.hi < 0:
        return TRUE
    nonzero = b.op(Op.I_NOT_EQUAL, BOOL, y, known(y.type, 0))
    b.check(nonzero, BY_ZERO)
    return nonzero


def _bounded(b: Builder, code: int, x: Value, y: Value, ends: Iterable[int]) -> tuple[Value, bool]:
    """The result, and whether it needs a check."""
    least, *_, greatest = sorted(ends)
    lo, hi = x.type.bounds
    if lo <= least and greatest <= hi:
        return b.op(code, x.type, x, y, bounds=(least, greatest)), False
    if not x.type.weak or least > hi or greatest < lo:
        return b.op(code, x.type, x, y), x.type.weak and b.checked
    result = b.op(code, x.type, x, y, bounds=(max(lo, least), min(hi, greatest)))
    result.sure = False
    return result, b.checked


def _check_sum(b: Builder, y: Value, low: Value, high: Value) -> None:
    """With no overflow, `low` is at most `high` exactly if `y` is not negative."""
    ok = b.op(Op.S_LESS_EQUAL, BOOL, low, high)
    if y.lo < 0:
        ok = b.op(Op.LOGICAL_NOT_EQUAL, BOOL, ok, b.op(Op.S_LESS, BOOL, y, known(y.type, 0)))
    b.check(ok, _OVERFLOW)


def _is_power_of_two(y: Value) -> bool:
    return (
        y.constant is not None
        and 0 < y.constant <= y.type.bounds[1]
        and y.constant.bit_count() == 1
    )


def _divisor(b: Builder, y: Value) -> Value:
    """With 1 for 0, at which a CPU would trap."""
    result = b.select(check_divisor(b, y), y, known(y.type, 1))
    return result.but(lo=1) if result.lo == 0 else result


def _truncated(b: Builder, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """The quotient and remainder towards zero, and whether those must yet be rounded down.

    Vulkan leaves signed remainders of negative numbers undefined, and the least int over -1.
    """
    type_: Type = x.type
    zero = known(type_, 0)

    def negated(value: Value, negative: Value) -> Value:
        return b.select(negative, b.op(Op.S_NEGATE, type_, value), value)

    signs = [b.op(Op.S_LESS, BOOL, each, zero) for each in (x, y)]
    sizes = [v if v.lo >= 0 else negated(v, sign) for v, sign in zip((x, y), signs, strict=True)]
    differ = b.op(Op.LOGICAL_NOT_EQUAL, BOOL, *signs)
    quotient = negated(b.op(Op.U_DIV, type_, *sizes), differ)
    rest = negated(b.op(Op.U_MOD, type_, *sizes), signs[0])
    return quotient, rest, b.both(differ, b.op(Op.I_NOT_EQUAL, BOOL, rest, zero))


def _count(b: Builder, y: Value) -> tuple[Value, Value]:
    """Whether a shift is by less than the width, and a count that is so in any case."""
    last = known(y.type, y.type.bits - 1)
    if y.within(0, last.constant):
        return TRUE, y
    if y.type.weak and y.lo < 0:
        b.check(b.op(Op.S_LESS_EQUAL, BOOL, known(y.type, 0), y), "A shift's count is negative.")
    small = b.op(Op.U_LESS_EQUAL, BOOL, y, last)
    return small, b.select(small, y, last)

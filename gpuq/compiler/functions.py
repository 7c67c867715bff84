"""The table of the functions of numbers that a kernel can call: Python's, math's and numpy's."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from gpuq.compiler import arithmetic, inlined, intrinsics, library
from gpuq.compiler.arithmetic import binary, compare, real_type
from gpuq.compiler.builder import FALSE, TRUE, ZERO, Builder, Value, known
from gpuq.compiler.conversions import convert, to_int, together, truth
from gpuq.compiler.types import BOOL, INT, INT32, PYTHON_BOOL, Refusal, promote
from gpuq.kernel.opcodes import Glsl, Op

# Each is given the builder, and then the call's arguments, all of them numbers.
Handler = Callable[..., Any]
FUNCTIONS: dict[object, Handler] = {}

# The library's, by math's name or else numpy's, with how many arguments each takes.
_LIBRARY = {
    "exp": 1, "exp2": 1, "expm1": 1, "log": 1, "log2": 1, "log10": 1, "log1p": 1, "cbrt": 1,
    "sin": 1, "cos": 1, "tan": 1, "asin": 1, "acos": 1, "atan": 1, "atan2": 2, "sinc": 1,
    "sinh": 1, "cosh": 1, "tanh": 1, "asinh": 1, "acosh": 1, "atanh": 1, "hypot": 2,
    "erf": 1, "erfc": 1, "gamma": 1, "lgamma": 1, "copysign": 2, "logaddexp": 2,
}  # fmt: skip
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "power": "**", "left_shift": "<<", "right_shift": ">>",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
}  # fmt: skip
_ROUNDINGS = {"rint": Glsl.ROUND_EVEN, "floor": Glsl.FLOOR, "ceil": Glsl.CEIL, "trunc": Glsl.TRUNC}
_COMPARISONS = {
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
    "equal": "==", "not_equal": "!=",
}  # fmt: skip


def call(b: Builder, function: Any, args: list[Value]) -> Any:
    """Python computes its own functions of constants, unless it has an error for them."""
    if not args:
        raise Refusal("This function needs arguments.")
    python = getattr(function, "__module__", None) in ("math", "builtins")
    if python and all(each.constant is not None and each.type.weak for each in args):
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):
            if function is not pow:
                result = function(*[each.constant for each in args])
                return (
                    tuple(map(b.number, result)) if isinstance(result, tuple) else b.number(result)
                )
    result = FUNCTIONS[function](b, *args)
    if isinstance(result, Value) and any(each.type.cast for each in args):
        return b.noted(result, result.type.cast or str(result.type))
    return result


def _python_reals(b: Builder, *values: Value) -> list[Value]:
    """math takes each argument as a Python float."""
    type_ = max([real_type(b, each.type) for each in values], key=lambda each: each.bits)
    return [convert(b, each, type_ if type_.bits > b.real.bits else b.real) for each in values]


def _numpy_reals(b: Builder, *values: Value) -> list[Value]:
    type_ = real_type(b, reduce(promote, [each.type for each in values])).plain
    return [convert(b, each, type_) for each in values]


def _real(names: str, compute: Handler, count: int = 1) -> None:
    """Enter a function of floats under each of those names that math and numpy have."""
    for module, reals in ((math, _python_reals), (np, _numpy_reals)):

        def handler(b: Builder, *args: Value, reals: Handler = reals) -> Any:
            if len(args) != count:
                raise Refusal(f"This function takes {count} argument{'s' * (count > 1)} here.")
            values = reals(b, *args)
            result = compute(b, *values)
            if isinstance(result, tuple):
                return tuple(
                    [convert(b, r, values[0].type) if r.type.kind == "f" else r for r in result]
                )
            return convert(b, result, values[0].type) if result.type.kind == "f" else result

        FUNCTIONS.update({getattr(module, n): handler for n in names.split() if hasattr(module, n)})


def _numpy(names: str, compute: Handler) -> None:
    """Enter a function whose result, as all of numpy's are, is no Python number."""

    def handler(b: Builder, *args: Value) -> Any:
        result = compute(b, *args)
        return convert(b, result, result.type._replace(weak=False))

    FUNCTIONS.update({getattr(np, name): handler for name in names.split() if hasattr(np, name)})


def _routine(function: Callable[..., Any]) -> Handler:
    return lambda b, *args: b.routine(function, *args)


def _by_kind(integer: Handler, real: Handler) -> Handler:
    def handler(b: Builder, *args: Value) -> Any:
        values = together(b, *args)
        return (real if values[0].type.kind == "f" else integer)(b, *values)

    return handler


def _rounded(name: str, b: Builder, x: Value) -> Value:
    if x.type.kind != "f":
        return x
    if x.type.bits == 64:
        return convert(b, b.routine(getattr(library, name), x), x.type)
    return b.extended(_ROUNDINGS[name], x.type, x)


def _device_exp(b: Builder, x: Value) -> Value:
    result = b.extended(Glsl.EXP, x.type, x)
    # SwiftShader makes infinity of NaN.
    return b.select(b.op(Op.IS_NAN, BOOL, x), x, result) if b.target.exact else result


def _int(b: Builder, x: Value) -> Value:
    if x.type.kind == "f":
        return to_int(b, x)
    return convert(b, x, INT) if x.type.kind == "b" else x


def _round(b: Builder, x: Value, digits: Value | None = None) -> Value:
    if digits is None:
        return _int(b, _rounded("rint", b, x))
    if digits.constant is None or not digits.type.integer or (x.type.kind != "f" and digits.lo < 0):
        raise Refusal("round takes a float, and a constant number of digits.")
    return convert(b, b.routine(inlined.round_to, x, digits), x.type) if x.type.kind == "f" else x


def _extreme(symbol: str, b: Builder, first: Value, *rest: Value) -> Value:
    return reduce(partial(arithmetic.extreme, b, symbol), rest, first)


def _numpy_extreme(symbol: str, keeps_nan: bool, b: Builder, x: Value, y: Value) -> Value:
    x, y = together(b, x, y)
    result = arithmetic.extreme(b, symbol, x, y)
    tested = y if keeps_nan else x
    if x.type.kind != "f" or (tested.constant is not None and not math.isnan(tested.constant)):
        return result
    return b.select(b.op(Op.IS_NAN, BOOL, tested), y, result)


def _classify(code: int, b: Builder, x: Value) -> Value:
    return b.op(code, PYTHON_BOOL, x) if x.type.kind == "f" else FALSE


def _is_finite(b: Builder, x: Value) -> Value:
    if x.type.kind != "f":
        return TRUE
    return b.op(Op.F_LESS, PYTHON_BOOL, arithmetic.absolute(b, x), known(x.type, math.inf))


def _logarithm(b: Builder, x: Value, base: Value | None = None) -> Any:
    if base is not None and base.constant in (2, 10):
        return call(b, math.log2 if base.constant == 2 else math.log10, [x])
    natural = _natural_logarithm(b, x)
    return natural if base is None else binary(b, "/", natural, call(b, math.log, [base]))


def _ldexp(reals: Handler, b: Builder, x: Value, power: Value) -> Value:
    if not power.type.integer:
        raise Refusal("ldexp needs an integer power. Use int(v).")
    (x,) = reals(b, x)
    return convert(b, b.routine(library.ldexp, x, convert(b, power, INT32)), x.type)


def _frexp(b: Builder, x: Value) -> tuple[Value, Value]:
    power = b.routine(library.exponent, x)
    return b.routine(library.ldexp, x, arithmetic.negative(b, power)), power.but(type=INT)


def _integers(function: Callable[..., Any], b: Builder, *args: Value) -> Any:
    if not all(each.type.integer for each in args):
        raise Refusal("This function needs integers. Use int(v).")
    return b.routine(function, *together(b, *args))


def _python_integers(function: Callable[..., Any], b: Builder, *args: Value) -> Any:
    small = [each.type.kind == "i" and each.type.bits == 32 for each in args]
    return _integers(
        function, b, *([convert(b, each, INT) for each in args] if all(small) else args)
    )


def _reciprocal(b: Builder, x: Value) -> Value:
    if x.type.kind != "f":
        raise Refusal("numpy's reciprocal of an integer is an integer. Use 1 / v.")
    return binary(b, "/", known(INT, 1), x)


def _bit_count(b: Builder, x: Value) -> Value:
    if not x.type.integer:
        raise Refusal("This function needs an integer. Use int(v).")
    words = b.words(arithmetic.absolute(b, x))
    counts = [b.op(Op.BIT_COUNT, INT32, each, bounds=(0, 32)) for each in words]
    return reduce(partial(binary, b, "+"), counts).but(type=INT32._replace(loaded="narrow"))


def _with_high_word(b: Builder, x: Value, word: Value) -> Value:
    return b.from_words([*b.words(x)[:-1], word], x.type)


def _logical(symbol: str, b: Builder, x: Value, y: Value) -> Value:
    return binary(b, symbol, truth(b, x), truth(b, y))


for _name, _count in _LIBRARY.items():
    _alias = "arc" + _name[1:] if _name[0] == "a" else ""
    _real(f"{_name} {_alias}", _routine(getattr(library, _name)), _count)
_natural_logarithm, _hypot = FUNCTIONS[math.log], FUNCTIONS[math.hypot]
_real("sqrt", arithmetic.square_root)
_real("fabs", arithmetic.absolute)
_real("rint", partial(_rounded, "rint"))
_real("degrees rad2deg", lambda b, x: binary(b, "*", x, b.number(180 / math.pi)))
_real("radians deg2rad", lambda b, x: binary(b, "*", x, b.number(math.pi / 180)))
_real("pow", lambda b, x, y: binary(b, "**", x, y), 2)
_real("remainder", _routine(library.remainder), 2)
_real("fmod", _routine(library.fmod), 2)
_real("fma", lambda b, *args: b.extended(Glsl.FMA, args[0].type, *args), 3)
_real("heaviside", _routine(inlined.heaviside), 2)
_real("signbit", _routine(library.signbit))
_real("modf", _routine(inlined.modf))
_real("frexp", _frexp)

# Where numpy has one of the names above for another function, these replace it.
for _name, _symbol in _OPERATORS.items():
    _numpy(_name, lambda b, x, y, symbol=_symbol: binary(b, symbol, x, y))
for _name, _symbol in _COMPARISONS.items():
    _numpy(_name, lambda b, x, y, symbol=_symbol: compare(b, symbol, x, y))
for _name, _symbol in {"and": "&", "or": "|", "xor": "^"}.items():
    _numpy(f"logical_{_name}", partial(_logical, _symbol))
for _name in ("floor", "ceil", "trunc"):
    _numpy(_name, partial(_rounded, _name))
    FUNCTIONS[getattr(math, _name)] = lambda b, x, name=_name: _int(b, _rounded(name, b, x))
_TESTS: dict[str, Handler] = {
    "isnan": partial(_classify, Op.IS_NAN),
    "isinf": partial(_classify, Op.IS_INF),
    "isfinite": _is_finite,
}
for _name, _test in _TESTS.items():
    _numpy(_name, _test)
    FUNCTIONS[getattr(math, _name)] = _test
for _name, _symbol in {"minimum": "<", "maximum": ">", "fmin": "<", "fmax": ">"}.items():
    _numpy(_name, partial(_numpy_extreme, _symbol, _name[0] != "f"))
for _name in ("gcd", "lcm"):
    FUNCTIONS[getattr(math, _name)] = partial(_python_integers, getattr(inlined, _name))
    _numpy(_name, partial(_integers, getattr(inlined, _name)))
_numpy("logical_not", lambda b, x: b.negation(truth(b, x)))
_numpy("absolute", arithmetic.absolute)
_numpy("negative", arithmetic.negative)
_numpy("positive", lambda _, x: x)
_numpy("invert", lambda b, x: arithmetic.invert(b, x.but(type=BOOL) if x.type.kind == "b" else x))
_numpy("square", lambda b, x: binary(b, "*", x, x))
_numpy("round around", lambda b, x, digits=ZERO: _round(b, x, digits))
_numpy("where", lambda b, test, x, y: b.select(truth(b, test), *together(b, x, y)))
_numpy("sign", _by_kind(_routine(inlined.sign), _routine(inlined.float_sign)))
_numpy("fmod", _by_kind(_routine(inlined.truncated_remainder), _routine(library.fmod)))
_numpy("ldexp", partial(_ldexp, _numpy_reals))
_numpy("bitwise_count", _bit_count)
_numpy("reciprocal", _reciprocal)
FUNCTIONS |= {
    abs: arithmetic.absolute,
    min: partial(_extreme, "<"),
    max: partial(_extreme, ">"),
    round: _round,
    int: _int,
    float: lambda b, x: _python_reals(b, x)[0],
    bool: lambda b, x: truth(b, x).but(type=PYTHON_BOOL),
    pow: lambda b, x, y: binary(b, "**", x, y),
    divmod: _routine(inlined.divide_with_remainder),
    np.divmod: _routine(inlined.divide_with_remainder),
    math.log: _logarithm,
    math.ldexp: partial(_ldexp, _python_reals),
    math.isqrt: partial(_integers, inlined.isqrt),
    math.hypot: lambda b, first, *rest: reduce(partial(_hypot, b), rest or [ZERO], first),
    intrinsics.wide: lambda _, x: TRUE if x.type.bits == 64 else FALSE,
    intrinsics.high_word: lambda b, x: Value(INT32, b.words(x)[-1].id, x.uniform),
    intrinsics.with_high_word: _with_high_word,
    intrinsics.device_exp: _device_exp,
}

# Those that take keywords, or None, are ordinary helpers.
STAND_INS: dict[object, Callable[..., Any]] = {
    np.clip: inlined.clip,
    np.isclose: inlined.numpy_isclose,
    math.isclose: inlined.isclose,
}


def series(b: Builder, x: Value, coefficients: tuple[Value, ...], *terms: Value) -> Value:
    *rest, total = coefficients[: terms[x.type.bits == 64].constant]
    for each in reversed(rest):
        total = binary(b, "+", binary(b, "*", total, x), each)
    return total

"""Routines in the kernel language that take any type. They are inlined, and keep their checks."""

import math
from typing import Any

import numpy as np

import gpuq.lang as lang  # not by way of `gpuq`, which would import the compiler for it
from gpuq.compiler.intrinsics import subgroup, subgroup_reduce


def power(base: int, exponent: int) -> int:
    result = 1
    while exponent > 0:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def gcd(a: int, b: int) -> int:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: int, b: int) -> int:
    return abs(a // gcd(a, b) * b) if a != 0 else a


def isqrt(n: int) -> int:
    assert n >= 0, "isqrt is given a negative number"
    root, better = n, (n >> 1) + (n & 1)
    while better < root:
        root, better = better, (better + n // better) >> 1
    return root


def divide_with_remainder(x: Any, y: Any) -> Any:
    return x // y, x % y


def truncated_remainder(x: int, y: int) -> int:
    rest = x % y
    return rest - y if rest != 0 and (x < 0) != (y < 0) else rest


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is not None:
        a = np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def sign(x: Any) -> Any:
    return 1 if x > 0 else x >> 64


def float_sign(x: float) -> float:
    return 1.0 if x > 0 else -1.0 if x < 0 else abs(x)


def heaviside(x: float, at_zero: float) -> float:
    return 1.0 if x > 0 else 0.0 if x < 0 else at_zero if x == 0 else x


def round_to(x: float, digits: int) -> Any:
    scale = 10.0 ** abs(digits)
    return np.rint(x * scale) / scale if digits >= 0 else np.rint(x / scale) * scale


def modf(x: float) -> Any:
    whole = np.trunc(x)
    return np.copysign(0.0 if math.isinf(x) else x - whole, x), whole


def isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return a == b or (near and math.isfinite(a - b))


def numpy_isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return a == b or (math.isfinite(b) and abs(a - b) <= atol + rtol * abs(b))


def clear(array: Any, lane: int, threads: int) -> None:
    for turn in range(len(array) // threads):
        array[turn * threads + lane] = 0
    if lane < len(array) % threads:
        array[len(array) // threads * threads + lane] = 0


def _combined(operation: str, x: Any, y: Any) -> Any:
    return x + y if operation == "sum" else np.fmin(x, y) if operation == "min" else np.fmax(x, y)


def reduce_by_subgroups(operation: str, value: Any, scratch: Any) -> Any:
    part = subgroup_reduce(operation, value)
    first, number, count = subgroup()
    lang.barrier()  # since the last use of the scratch may not be over
    if first:
        scratch[number] = part
    lang.barrier()
    total = scratch[0]
    for other in range(1, count):
        total = _combined(operation, total, scratch[other])
    return total


def reduce_by_halves(operation: str, value: Any, scratch: Any, lane: int, half: int) -> Any:
    lang.barrier()
    scratch[lane] = value
    lang.barrier()
    while half > 0:
        if lane < half and lane + half < len(scratch):
            scratch[lane] = _combined(operation, scratch[lane], scratch[lane + half])
        lang.barrier()
        half >>= 1
    return scratch[0]


def sum_of_ints(value: int) -> int:
    """In halves, neither of which can overflow, so that the last step shows if the whole does."""
    low: int = lang.group_sum(value & 0xFFFF)
    high: int = lang.group_sum(value >> 16) + (low >> 16)
    return high * 0x10000 + (low & 0xFFFF)

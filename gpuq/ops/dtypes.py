"""numpy's rules for types, with bfloat16 as a twin of float16."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.kernel.scalars import is_bfloat16, number_kind

DType = np.dtype[Any]

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
INT64, UINT32 = np.dtype(np.int64), np.dtype(np.uint32)
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2}


def check_number(op: str, name: str, dtype: DType) -> None:
    if not number_kind(dtype):
        raise ArgumentError(
            f"{op}: '{name}' is {dtype}, but must be bool, an integer, float16, bfloat16, float32 "
            "or float64. Convert it with numpy before the upload, or use .view() to work on the "
            "parts of a complex or structured type."
        )


def rank(dtype: DType) -> int:
    """Of its kind of number: 0 for bool, 1 for integers and 2 for floats."""
    return _RANKS[number_kind(dtype)]


def common(*dtypes: DType) -> DType:
    result = np.result_type(*map(_standard, dtypes))
    short = next(filter(is_bfloat16, dtypes), None)
    if short is None or result != FLOAT16:
        return result
    return FLOAT32 if FLOAT16 in dtypes else short


def casts_to(old: DType, new: DType) -> bool:
    """Whether numpy would store one in the other unasked, as `+=` does."""
    numbers = number_kind(old) and number_kind(new)
    return bool(np.can_cast(_standard(old), _standard(new), "same_kind") if numbers else old == new)


def computed(dtype: DType) -> DType:
    """The type in which a kernel has its numbers."""
    return dtype if dtype.itemsize >= 4 else FLOAT32 if rank(dtype) == 2 else np.dtype(np.int32)


def real(dtype: DType) -> DType:
    """The float that a quotient of its numbers is."""
    return dtype if rank(dtype) == 2 else FLOAT64 if dtype.itemsize == 8 else FLOAT32


def _standard(dtype: DType) -> DType:
    return FLOAT16 if is_bfloat16(dtype) else dtype

"""What a dtype's bits mean.

A dtype's `kind` and `itemsize` do not say. Packages such as ml_dtypes add types of their own, and
give them any kind: float8_e5m2 has that of float32, bfloat16 and int4 that of raw bytes, and
complex32's depends on the version. Nor does its identity: longlong and int64 have one meaning.
"""

from __future__ import annotations

from typing import Any

import numpy as np

# Where long double is only a double, it is one more alias.
_STANDARD = frozenset(
    np.dtype(code).type
    for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
    if np.dtype(code).itemsize <= 8
)
# By name, so as not to import ml_dtypes for its complex32.
_PARTS = {f"complex{2 * bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)}


def standard_kind(dtype: np.dtype[Any]) -> str:
    """The kind of a type that its kind and size do describe, and "" for any other.

    Those are bool ("b"), the integers ("i" and "u"), and float16, float32 and float64 ("f").
    """
    return dtype.kind if dtype.type in _STANDARD else ""


def complex_part(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """The standard float of which it is a pair, if it is one."""
    part = _PARTS.get(dtype.type.__name__)
    return part if part is None or dtype.isnative else part.newbyteorder()


def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether another package added it to numpy, as ml_dtypes does bfloat16."""
    return np.dtype(dtype.type).isbuiltin == 2

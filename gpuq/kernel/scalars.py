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


def number_kind(dtype: np.dtype[Any]) -> str:
    """As `standard_kind`, with "f" for bfloat16 too. Kernels of gpuq's own take just these."""
    return "f" if is_bfloat16(dtype) else standard_kind(dtype)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16" and dtype.itemsize == 2


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is a real float of any size, be it numpy's or another package's."""
    return dtype.kind == "f" or (is_extension(dtype) and "float" in dtype.type.__name__)


def complex_part(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """The standard float of which it is a pair, if it is one."""
    part = _PARTS.get(dtype.type.__name__)
    return part if part is None or dtype.isnative else part.newbyteorder()


def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether another package added it to numpy, as ml_dtypes does bfloat16."""
    return np.dtype(dtype.type).isbuiltin == 2


def conversion(name: str, new: np.dtype[Any], old: np.dtype[Any]) -> str:
    """How to give `name` a new type, whether it is an array or a buffer."""
    way = f'Convert an array with {name}.astype("{new}")'
    if number_kind(new) and number_kind(old):
        return f'{way}, and a Buffer with gpuq.ops.astype({name}, "{new}").'
    return f"{way}. A Buffer must be converted so before its upload."

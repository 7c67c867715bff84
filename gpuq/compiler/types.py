"""The types of numbers in a kernel, and which one two of them make."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from gpuq.kernel.scalars import number_kind


class Refusal(Exception):
    """What cannot be translated, and the way out. Whoever catches it adds the line."""


class Type(NamedTuple):
    kind: str
    """As in numpy: "b", "i", "u" or "f"."""
    bits: int
    weak: bool = False
    """Whether it is Python's own, and so takes the type of the other operand."""
    loaded: Literal["", "narrow", "wide"] = ""
    """For an integer from an array: "wide" if of 32 bits or more, "narrow" if unsigned and less."""
    cast: str = ""
    """The dtype that casts have given it. Only the search for a `Map`'s result types notes that."""

    @property
    def integer(self) -> bool:
        return self.kind in "iu"

    @property
    def plain(self) -> Type:
        return Type(self.kind, self.bits, cast=self.cast)

    @property
    def bounds(self) -> tuple[int, int]:
        if self.kind == "i":
            return -1 << self.bits - 1, (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def __str__(self) -> str:
        name = {"b": "bool", "i": "int", "u": "uint", "f": "float"}[self.kind]
        return name if self.kind == "b" else f"{name}{self.bits}"


BOOL, PYTHON_BOOL = Type("b", 1), Type("b", 1, weak=True)
INT, INT32, UINT32 = Type("i", 32, weak=True), Type("i", 32), Type("u", 32)
FLOAT32, FLOAT64 = Type("f", 32), Type("f", 64)


def type_of(dtype: np.dtype[Any]) -> Type:
    """What a number of this dtype is computed in."""
    if dtype.kind == "b":
        return BOOL
    if dtype.itemsize >= 4:
        return Type(dtype.kind, 8 * dtype.itemsize)
    return (
        FLOAT32
        if number_kind(dtype) == "f"
        else Type("i", 32, False, "narrow" if dtype.kind == "u" else "")
    )


def promote(a: Type, b: Type) -> Type:
    """As numpy does it, but for making 64 bits out of 32."""
    if a == b:
        return a
    if a.cast or b.cast:
        result = promote(a._replace(cast=""), b._replace(cast=""))
        kinds = "f" if result.kind == "f" else "iu"
        casts = {
            each.cast for each in (a, b) if each.kind in kinds and (each.cast or not each.weak)
        }
        return result._replace(cast=str(result) if len(casts) > 1 else "".join(casts))
    a, b = sorted((a, b), key=lambda each: "biuf".index(each.kind))
    if a.kind == "b":
        return BOOL if b.kind == "b" else b
    if b.kind == "f" and a.integer:
        return _with_float(a, b)
    if a.weak or b.weak:
        return b if a.weak and (not b.weak or a.bits < b.bits) else a
    loaded: Literal["", "wide"] = "wide" if "wide" in (a.loaded, b.loaded) else ""
    if a.kind == b.kind:
        return Type(a.kind, max(a.bits, b.bits), False, loaded)
    if a.loaded == "narrow" or a.bits > b.bits:
        return (b if a.loaded == "narrow" else a)._replace(loaded=loaded)
    raise Refusal(
        f"{a} meets {b}, and no integer of that size holds both. Cast one of them, as in "
        f"np.{b}(v) or np.{a}(v)."
    )


def _with_float(integer: Type, real: Type) -> Type:
    if integer.weak:
        return real
    if integer.loaded == "wide" and real.bits < 64:
        raise Refusal(
            f"A float meets an {integer} from an array, where numpy would compute in float64. "
            "Cast the integer with np.float32(v), or with np.float64(v) to keep all its digits. "
            "For a bound to start from, use np.iinfo(x.dtype).max."
        )
    return Type("f", max(real.bits, integer.bits))

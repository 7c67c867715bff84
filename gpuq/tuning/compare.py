"""Whether two runs gave the same output, but for the rounding of floats."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuq.kernel.scalars import complex_part, standard_kind
from gpuq.memory.raw import Array

# By the bytes of a float. Sums of thousands of terms, taken in another order, stay within these.
_TOLERANCES = {2: 4e-3, 4: 3e-5, 8: 1e-12}
# An update in place may be off by this share of the change, plus this many roundings.
_SHARE_OF_CHANGE = 1 / 8
_ROUNDINGS = 4
_CHUNK = 1 << 18  # elements, so that temporaries stay small
_SAMPLES = 1 << 12
_TELLING = 32  # values, whose last bits are all zero by chance once in 2**32


class Gap(NamedTuple):
    """The worst difference between two outputs."""

    size: float
    """In tolerances, so up to 1 is rounding. Infinite where only equality will do."""
    where: str


NO_GAP = Gap(0.0, "")


def gap(label: str, expected: Array, actual: Array, before: Array | None = None) -> Gap:
    """A float's tolerance is relative to its own size plus the typical size in its array.

    The second term is for a sum whose terms cancel: its error is as large as its neighbours'.
    `before` is what the array held at the start. Without it, a step that is small beside the
    values, as in `w -= rate * gradient`, could be left out unnoticed.
    """
    worst = NO_GAP
    arrays = expected, actual, expected if before is None else before
    for (field, wanted), (_, found), (_, held) in zip(*map(_fields, arrays), strict=True):
        typical = _typical(wanted) if _rounds(wanted) else 0.0
        step = _typical_step(held, wanted) if _rounds(wanted) else math.inf
        for start in range(0, wanted.size, _CHUNK):
            old, new = wanted[start : start + _CHUNK], found[start : start + _CHUNK]
            if old.tobytes() == new.tobytes():
                continue
            sizes = _sizes(held[start : start + _CHUNK], old, new, typical, step)
            at = int(sizes.argmax())
            if sizes[at] > worst.size:
                where = f"element {start + at} of '{label}{field}' is {new[at]!s}, not {old[at]!s}"
                worst = Gap(float(sizes[at]), where)
            if worst.size == math.inf:
                return worst
    return worst


def _fields(array: Array, path: str = "") -> Iterator[tuple[str, Array]]:
    """Flat arrays of plain scalars, which leave out a struct's padding."""
    if array.dtype.names is not None:
        for name in array.dtype.names:
            yield from _fields(array[name], f"{path}.{name}")
    elif (part := complex_part(array.dtype)) is not None:
        yield from _fields(array.view([("real", part), ("imag", part)]), path)
    else:
        yield path, array.reshape(-1)


def _rounds(values: Array) -> bool:
    return standard_kind(values.dtype) == "f"


def _sample(values: Array) -> Array:
    """An odd step, so as not to see only one column of a table whose width is a power of two."""
    return values[:: values.size // _SAMPLES | 1]


def _magnitudes(values: Array) -> Array:
    """Those that are finite and not zero, in order."""
    with np.errstate(all="ignore"):
        kept: Array = np.abs(values[np.isfinite(values) & (values != 0)])
    return np.sort(kept)


def _typical(values: Array) -> float:
    """A median, since one huge value would otherwise excuse any error in the rest."""
    sample = _magnitudes(_sample(values))
    # Rounding sets the last bit of every other value. So here there was none to excuse.
    exact = sample.size >= _TELLING and not np.any(sample.view(f"u{sample.itemsize}") & 1)
    return 0.0 if exact or not sample.size else float(sample[(sample.size - 1) // 2])


def _typical_step(before: Array, after: Array) -> float:
    """The median change. Infinite if none is seen, so that it limits nothing."""
    with np.errstate(all="ignore"):
        steps = _magnitudes(_sample(after) - _sample(before))
    return float(steps[(steps.size - 1) // 2]) if steps.size else math.inf


def _sizes(held: Array, old: Array, new: Array, typical: float, step: float) -> Array:
    if not _rounds(old):
        return np.where((old == new) | ((old != old) & (new != new)), 0.0, math.inf)  # or both NaN
    # Devices may flush what is smaller than `tiny` to zero.
    tolerance, limits = _TOLERANCES[old.itemsize], np.finfo(old.dtype)
    with np.errstate(all="ignore"):
        wide = old.astype(np.float64)
        by_value = tolerance * np.abs(wide) + tolerance * typical
        rounding = by_value * (_ROUNDINGS * float(limits.eps) / tolerance)
        by_change = _SHARE_OF_CHANGE * (np.abs(wide - held) + step) + rounding
        sizes: Array = np.abs(new - wide) / (np.fmin(by_value, by_change) + float(limits.tiny))
        sizes[np.isnan(sizes)] = math.inf
        sizes[(old == new) | (np.isnan(old) & np.isnan(new))] = 0
    return sizes

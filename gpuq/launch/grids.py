"""From a Python kernel's `threads` or `groups` to workgroups that the device can run."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from gpuq._errors import ArgumentError
from gpuq._wording import shown
from gpuq.compiler.grid import GridForm
from gpuq.data.buffer import Buffer
from gpuq.device.info import Limits

MOST_ELEMENTS = (1 << 31) - 1  # of a grid or an array, since an index is an int32
# Enough to fill every GPU's cores, with few enough that a small grid wastes little.
_THREADS = 256
# Of a grid with several axes, so many neighbours along the last go together: a line of cache.
ROW_BITS = 5


class GridLayout(NamedTuple):
    form: GridForm
    words: list[int]
    threads: tuple[int, ...] | None
    """As a shader's dispatch takes them, or None if the grid is in a buffer."""
    most: int = -1
    """Up to here, any int `threads` has this form, and is both its one word and the shader's."""


def counts(name: str, keyword: str, value: Any, least: int = 0) -> tuple[int, ...]:
    try:
        parts = [
            -1 if isinstance(p, bool) else operator.index(p)
            for p in (value if _is_many(value) else [value])
        ]
    except TypeError:
        parts = [-1]
    if min(parts, default=least) < least:
        raise ArgumentError(
            f"{name}: {keyword}= is {shown(value)}, but must be an int or a tuple of them, as a "
            f"shape is, none below {least}."
        )
    return tuple(parts)


def lay_out(
    name: str,
    threads: Any,
    groups: Any,
    local_size: int | tuple[int, ...] | None,
    limits: Limits,
    row_bits: int = ROW_BITS,
) -> GridLayout:
    if (threads is None) == (groups is None):
        raise ArgumentError(
            f"{name}: give exactly one of threads= (how many indices, such as out.shape) and "
            "groups= (how many workgroups). A parameter of either name takes a trailing _."
        )
    if groups is not None and local_size is None:
        raise ArgumentError(
            f"{name}: groups= counts workgroups, but the kernel leaves their size to gpuq. Use "
            "threads=, or state it, as in @gpuq.jit(local_size=256)."
        )
    size = None if local_size is None else counts(name, "local_size", local_size)
    if size is not None and isinstance(groups, Buffer):
        if len(size) > 3:
            raise ArgumentError(f"{name}: a buffer holds three counts, but local_size is {size}.")
        scalar = isinstance(local_size, int)
        return GridLayout(
            GridForm(len(size), scalar, math.prod(size), size, True, "indirect"), [], None
        )
    keyword, given = ("groups", groups) if threads is None else ("threads", threads)
    extents, logs = counts(name, keyword, given), []
    if size is None:
        logs = shared_out(
            extents, min(_THREADS, limits.max_local_threads, limits.max_local_size[0]), row_bits
        )
        size = tuple([1 << each for each in logs])
    elif len(size) > len(extents):
        raise ArgumentError(
            f"{name}: {keyword}={given!r} has fewer axes than its local_size, {size}. Give it one "
            "number for each."
        )
    size = (1,) * (len(extents) - len(size)) + size
    if threads is None:
        extents = tuple(map(operator.mul, extents, size))
    grid = [-(-extent // each) for extent, each in zip(extents, size, strict=True)]
    if max([math.prod(extents), *map(operator.mul, grid, size)]) > MOST_ELEMENTS:
        raise ArgumentError(
            f"{name}: {keyword}={given!r} makes 2**31 threads or more, and an index has 32 bits. "
            "Dispatch on a part of the data at a time, or loop in the kernel."
        )
    flexible, total, width = local_size is None and len(size) > 1, math.prod(grid), math.prod(size)
    words = list(extents)
    if flexible:
        words += [*size, *[word for log in logs[1:] for word in (log, (1 << log) - 1)]]
    # Past 2**32 threads along an axis, Vulkan's own ids wrap around.
    most = [min(limits.max_groups[0], (1 << 32) // width), *limits.max_groups[1:]]
    direct = len(grid) <= 3 and all(map(operator.le, grid[::-1], most))
    form = GridForm(
        len(size),
        not _is_many(given),
        width,
        None if flexible else size,
        local_size is not None,
        "direct" if direct else "folded",
    )
    if direct and form.scalar and groups is None:
        return GridLayout(form, words, extents, min(most[0], MOST_ELEMENTS // width) * width)
    if direct:
        x, y, z, *_ = [*grid[::-1], 1, 1, 1]
        return GridLayout(form, words, (x * width, y, z))
    rows = -(-total // most[0])
    x = rows and -(-total // rows)
    return GridLayout(form, [*words, x], (x * width, rows))


def _is_many(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def shared_out(extents: tuple[int, ...], threads: int, row_bits: int = ROW_BITS) -> list[int]:
    """The base-2 logarithms of a workgroup's axes, none much longer than the grid's own."""
    left, logs = threads.bit_length() - 1, [0] * len(extents)
    for axis in reversed(range(len(extents))):
        room = min(left, row_bits) if axis == len(extents) - 1 else left
        logs[axis] = min(room, max(extents[axis] - 1, 0).bit_length())
        left -= logs[axis]
    if logs:
        logs[-1] += left
    return logs

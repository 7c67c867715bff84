"""Rearranging the axes of an op's views, and cutting them into what one dispatch can take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import gcd, prod

import numpy as np

from gpuq.data.buffer import Buffer
from gpuq.ops.script import ALIGNMENT, Script, Shape, round_down

Box = tuple[slice, ...]
# A view's strides along the axes that are cut, and the bytes that it spans at one index of those.
Spread = tuple[Sequence[int], int]


def merged(views: Sequence[Buffer], count: int, start: int = 0) -> list[Buffer]:
    """With `count` axes from `start` made as few as they can be, but one at least.

    The views have the same lengths there. Those axes are put in the order that the first one has in
    memory, and then neighbours that are adjacent in every view become one.
    """
    stop, lengths = start + count, views[0].shape
    strides = [view.strides for view in views]
    axes: list[list[int]] = []  # each a length, and then its strides
    for axis in sorted(range(start, stop), key=lambda axis: -abs(strides[0][axis])):
        length, steps = lengths[axis], [each[axis] for each in strides]
        if axes and axes[-1][1:] == [length * step for step in steps]:
            axes[-1] = [axes[-1][0] * length, *steps]
        elif length != 1:
            axes.append([length, *steps])
    shape, *columns = zip(*(axes or [[1] + [0] * len(views)]), strict=True)
    return [
        view._strided(
            0,
            view.shape[:start] + shape + view.shape[stop:],
            old[:start] + new + old[stop:],
            view.dtype,
        )
        for view, old, new in zip(views, strides, columns, strict=True)
    ]


def moved(view: Buffer, axis: int, to: int) -> Buffer:
    order = list(range(view.ndim))
    order.insert(to % view.ndim, order.pop(axis))
    return view.transpose(order)


def repeated(view: Buffer, shape: Shape) -> Buffer:
    result = view._broadcast(shape)
    assert result is not None
    return result


def units(view: Buffer, size: int) -> Buffer:
    """With one more axis, along which each element is cut into unsigned integers of that size."""
    shape, strides = (*view.shape, view.dtype.itemsize // size), (*view.strides, size)
    return view._strided(0, shape, strides, np.dtype(f"u{size}"))


def words(view: Buffer) -> Buffer:
    """As `units`, of 32 bits at most, so that no device needs a feature for them."""
    return units(view, min(view.dtype.itemsize, 4))


def widest_unit(*views: Buffer) -> int:
    """The greatest size, up to a word, at whose multiples all their elements start."""
    terms = [
        [view._span.lo, *[s for n, s in zip(view.shape, view.strides, strict=True) if n > 1]]
        for view in views
    ]
    return gcd(4, *[term for each in terms for term in each])


def spread(view: Buffer, count: int) -> Spread:
    """For cutting its first `count` axes."""
    rest = zip(view.shape[count:], view.strides[count:], strict=True)
    return view.strides[:count], sum([(n - 1) * abs(s) for n, s in rest]) + view.dtype.itemsize


def room(script: Script) -> int:
    """The bytes that one view of a dispatch may span, so that several fit in memory at once."""
    return max(min(script.most_bytes, script.largest // 4) - 3 * ALIGNMENT, ALIGNMENT)


def boxes(
    script: Script, shape: Shape, spreads: Sequence[Spread], groups: Callable[[Shape], int]
) -> Iterator[Box]:
    """Halve a range of indices until each part is within the device's limits.

    `groups` gives the workgroups that a part of some shape takes.
    """
    across, down, _ = script.info.limits.max_groups
    most_groups, most_bytes = min(across * down, (1 << 30) // script.threads), room(script)
    waiting = [[range(length) for length in shape]] if prod(shape) else []
    while waiting:
        box = waiting.pop()
        axis = _too_long(tuple(map(len, box)), spreads, most_bytes, groups, most_groups)
        if axis is None:
            yield tuple([slice(each.start, each.stop) for each in box])
            continue
        middle = round_down(len(box[axis]) // 2, ALIGNMENT)
        for half in box[axis][middle:], box[axis][:middle]:
            waiting.append([*box[:axis], half, *box[axis + 1 :]])


def _too_long(
    shape: Shape,
    spreads: Sequence[Spread],
    most_bytes: int,
    groups: Callable[[Shape], int],
    most_groups: int,
) -> int | None:
    for strides, least in spreads:
        reaches = [(n - 1) * abs(s) for n, s in zip(shape, strides, strict=True)]
        if least + sum(reaches) > most_bytes and any(reaches):
            return reaches.index(max(reaches))
    if (count := groups(shape)) <= most_groups:
        return None
    return next(
        axis for axis in range(len(shape)) if groups((*shape[:axis], 1, *shape[axis + 1 :])) < count
    )

"""The two passes along an axis that reductions and scans are made of.

Both take arrays whose last axes are the rows, the axis to work along, and the words of an element.
A workgroup takes some rows, with so many lanes for each, and one part of that axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

import gpuq.lang as lang  # not by way of `gpuq`, which is above this folder
from gpuq.compiler.intrinsics import scratch
from gpuq.compiler.source import pin
from gpuq.data.buffer import Buffer
from gpuq.lang import Const
from gpuq.ops import states
from gpuq.ops.axes import Box, boxes, merged, moved, room, spread, widest_unit
from gpuq.ops.dtypes import DType
from gpuq.ops.kernels import run_groups
from gpuq.ops.script import Script, Shape, ceil_div, next_power
from gpuq.ops.states import Form, State, add, get, padded, put, sums_before, zeros

pin(__name__)

# The elements that one thread folds in a row. More would cost a sum of floats its accuracy.
_FOLD_DEPTH = 32
_LEAST_DEPTH = 4
_LEAST_PACKED = 1 << 12  # shorter rows take one pass as they are
# The words that one thread scans. 256 threads' fit in the 16 KiB that every device shares.
_SCAN_BYTES = 32
# So many neighbours along the rows read a line of cache together.
_ROWS_TOGETHER = 32


class Method(NamedTuple):
    """How elements become states, those become one, and that becomes a result."""

    start: Callable[..., State]
    combine: Callable[..., State]
    finish: Callable[..., State]
    form: Form
    """Of the elements."""
    words: int
    dtype: DType

    def constants(self, first: bool, last: bool) -> tuple[Any, ...]:
        """For a pass that may start from states, and may leave them."""
        start = (self.start, self.form) if first else (states.from_state, ("", self.words, 0))
        finish = (self.finish, self.form) if last else (states.to_state, None)
        return start, self.combine, finish, self.words, self.dtype


def plain_sum(dtype: DType) -> Method:
    """Of elements that already have the type which they are added in. Integers wrap."""
    return Method(states.from_state, states.add, states.to_state, ("", 1, 0), 1, dtype)


class Tiling(NamedTuple):
    lanes: int
    along: bool
    """Whether neighbouring threads are lanes of one row, and not the same lane of several."""
    span: int
    """The length of a part."""


def reduce(script: Script, method: Method, source: Buffer, result: Buffer) -> None:
    """`source` has the axes of `result`, and before their words, those to reduce. None is empty."""
    kept, first = result.ndim - 1, True
    count = float(prod(source.shape[kept:-1]))
    while True:
        (source,) = merged([source], source.ndim - 1 - kept, kept)
        lengths = source.shape[kept:-1]
        source = moved(source, kept + lengths.index(max(lengths)), -2)
        runs = _packed(method, source) if first else []
        runs = runs or [(method.constants(first, False)[0], source, 0)]
        tiling = _tiling(script, [runs[0][1]], _LEAST_DEPTH, _FOLD_DEPTH)
        parts = [ceil_div(view.shape[-2], tiling.span) for _, view, _ in runs]
        last = len(lengths) == 1 and parts == [1]
        target = result[..., None, :]
        if not last:
            if first and (halves := _halves(script, method, source, kept, sum(parts))):
                for half in halves:
                    reduce(script, method, source[half], result[half])
                return
            target = _partials(script, method, source, tiling, sum(parts))
        for (start, view, origin), at in zip(runs, (0, parts[0]), strict=False):
            constants = start, *method.constants(first, last)[1:]
            _fold(script, constants, tiling, view, target[..., at:, :], count, origin)
        if last:
            return
        source, first = target, False


def scan(
    script: Script, method: Method, source: Buffer, result: Buffer, exclusive: bool = False
) -> None:
    """The running sums along the axis before the words. If `exclusive`, without each element."""
    depth = _SCAN_BYTES // (method.words * method.dtype.itemsize)
    tiling = _tiling(script, [source, result], depth, depth)
    carries, parts = None, ceil_div(source.shape[-2], tiling.span)
    if parts > 1:
        if halves := _halves(script, method, source, source.ndim - 2, parts):
            for half in halves:
                scan(script, method, source[half], result[half], exclusive)
            return
        totals, carries = (_partials(script, method, source, tiling, parts) for _ in range(2))
        _fold(script, method.constants(True, False), tiling, source, totals, 1.0, 0)
        of_states = method._replace(start=states.from_state, form=("", method.words, 0))
        scan(script, of_states, totals, carries, exclusive=True)
    constants = method.constants(True, False)[0], method.words, method.dtype, depth, exclusive
    views = _with_rows(script, [source, result] + ([] if carries is None else [carries]))
    for box, elements in _boxes(script, tiling, views[:2], views[2:]):
        x, out = views[0][elements], views[1][elements]
        args = x, views[2][box] if views[2:] else None, out, *tiling, *constants, script.threads
        run_groups(script, scan_parts, args, _groups(script, tiling, _lengths(box)), outputs=1)


def fold_parts(
    source: Any,
    target: Any,
    lanes: int,
    along: bool,
    span: int,
    origin: Any,
    count: float,
    start: Const,
    combine: Const,
    finish: Const,
    words: Const,
    dtype: Const,
    width: Const,
) -> None:
    *stack, _, part = lang.group_index()
    lane, row, _ = _place(lanes, along, width)
    inside, first = row < source.shape[-3], part * span + lane
    state = zeros(words, dtype)
    if inside:
        elements = source[(*stack, row)]
        for turn in range((min(span, len(elements) - part * span) - lane + lanes - 1) // lanes):
            k = first + turn * lanes
            state = combine(state, start[0](elements[k], origin + np.uint32(k), start[1]))
    others = scratch((width, words), dtype)
    half, step = lanes // 2, 1 if along else width // lanes
    slot = lang.local_index()[-1]
    while half:
        if half <= lane < 2 * half:
            put(others[slot], state)
        lang.barrier()
        if lane < half:
            state = combine(state, get(others[slot + half * step], words))
        half //= 2
    if inside and lane == 0:
        put(target[(*stack, row, part)], finish[0](state, count, finish[1]))


def scan_parts(
    source: Any,
    carries: Any,
    target: Any,
    lanes: int,
    along: bool,
    span: int,
    start: Const,
    words: Const,
    dtype: Const,
    depth: Const,
    exclusive: Const,
    width: Const,
) -> None:
    """Threads load and store side by side, and each sums a run of neighbours in between.

    Past the end, they load the last element again. No sum that is stored takes those in.
    """
    *stack, _, part = lang.group_index()
    lane, row, slot = _place(lanes, along, width)
    first, row_start = part * span, (slot - lane) * depth
    length, inside = min(span, source.shape[-2] - first), row < source.shape[-3]
    elements = source[(*stack, min(row, source.shape[-3] - 1))]
    tile = scratch((padded(width * depth), words), dtype)
    for turn in range(depth):  # with no branch, so that the loads are under way together
        k = turn * lanes + lane
        element = start[0](elements[first + min(k, length - 1)], 0, start[1])
        put(tile[padded(row_start + k)], element)
    lang.barrier()
    total = zeros(words, dtype)
    for turn in range(depth):
        total = add(total, get(tile[padded(slot * depth + turn)], words))
    total = sums_before(total, lane, lanes, slot, scratch((2, width, words), dtype))
    if carries is not None and inside:
        total = add(get(carries[(*stack, row, part)], words), total)
    for turn in range(depth):
        place = tile[padded(slot * depth + turn)]
        before, total = total, add(total, get(place, words))
        put(place, before if exclusive else total)
    lang.barrier()
    for turn in range(depth):
        k = turn * lanes + lane
        if inside and k < length:
            put(target[(*stack, row, first + k)], get(tile[padded(row_start + k)], words))


def _place(lanes: int, along: bool, width: int) -> tuple[int, int, int]:
    """The thread's lane, its row, and its number if each row's lanes were counted in turn."""
    thread, rows = lang.local_index()[-1], width // lanes
    lane, row = (thread % lanes, thread // lanes) if along else (thread // rows, thread % rows)
    return lane, lang.group_index()[-2] * rows + row, row * lanes + lane


def _fold(
    script: Script,
    constants: tuple[Any, ...],
    tiling: Tiling,
    source: Buffer,
    target: Buffer,
    count: float,
    position: int,
) -> None:
    """`position` is that of the source's first element."""
    source, target = _with_rows(script, [source, target])
    for box, elements in _boxes(script, tiling, [source], [target]):
        origin = np.uint32(position + elements[-1].start & 0xFFFFFFFF)
        args = source[elements], target[box], *tiling, origin, count, *constants, script.threads
        run_groups(script, fold_parts, args, _groups(script, tiling, _lengths(box)), outputs=1)


def _packed(method: Method, source: Buffer) -> list[tuple[Any, Buffer, int]]:
    """Long runs of narrow elements load faster as words. Gives those, and any elements behind them.

    Each comes with how its states start, and with its position.
    """
    size, length = source.dtype.itemsize, source.shape[-2]
    adjacent = size < 4 and source.strides[-2] == size and length >= _LEAST_PACKED
    if not adjacent or widest_unit(source[..., 0, :]) < 4:
        return []
    whole, plain = length - length % (4 // size), (method.start, method.form)
    in_words = source[..., :whole, 0].view(np.uint32)[..., None]
    runs = [((states.from_packed, (*plain, method.combine)), in_words, 0)]
    return runs if whole == length else [*runs, (plain, source[..., whole:, :], whole)]


def _with_rows(script: Script, views: list[Buffer]) -> list[Buffer]:
    """Their leading axes merged, with the one that is best for rows last among them."""
    views = merged(views, views[0].ndim - 2)
    *lengths, length, _ = views[0].shape
    if lengths[-1] * length >= script.threads * _LEAST_DEPTH:
        return views
    return [moved(view, lengths.index(max(lengths)), -3) for view in views]


def _tiling(script: Script, views: list[Buffer], least: int, most: int) -> Tiling:
    """Each lane gets from `least` to `most` elements, if there are enough."""
    source = _with_rows(script, views[:1])[0]
    (*_, rows, length, _), (*_, between, step, _) = source.shape, source.strides
    along = rows == 1 or abs(step) <= abs(between)
    together = 1 if along else min(next_power(rows), _ROWS_TOGETHER)
    lanes = min(next_power(ceil_div(length, least)), script.threads // together)
    widest = max([abs(view.strides[-2]) for view in views])
    return Tiling(lanes, along, max(min(lanes * most, room(script) // 2 // max(widest, 1)), 1))


def _partials(script: Script, method: Method, source: Buffer, tiling: Tiling, parts: int) -> Buffer:
    """A state for each part. They lie as the elements do, unless that would never end."""
    rows = source.shape[:-2]
    if tiling.along or tiling.span == 1:
        return script.empty((*rows, parts, method.words), method.dtype)
    return moved(script.empty((parts, *rows, method.words), method.dtype), 0, -2)


def _halves(script: Script, method: Method, source: Buffer, kept: int, parts: int) -> list[Box]:
    """Of one of its first `kept` axes, if the states of all its parts would take too much room."""
    nbytes = prod(source.shape[:-2]) * parts * method.words * method.dtype.itemsize
    axes = [axis for axis in range(kept) if source.shape[axis] > 1]
    if nbytes <= room(script) or not axes:
        return []
    axis = max(axes, key=lambda axis: abs(source.strides[axis]))
    before, middle = (slice(None),) * axis, source.shape[axis] // 2
    return [(*before, slice(middle)), (*before, slice(middle, None))]


def _boxes(
    script: Script, tiling: Tiling, of_elements: list[Buffer], of_parts: list[Buffer]
) -> Iterator[tuple[Box, Box]]:
    """What each dispatch takes of the views of parts, and of those of elements."""
    *rows, length, _ = of_elements[0].shape
    span, count = tiling.span, len(rows) + 1
    spreads = [spread(view, count) for view in of_parts]
    for view in of_elements:
        least = spread(view[..., :span, :], len(rows))[1]
        spreads.append(((*view.strides[:-2], view.strides[-2] * span), least))
    shape = (*rows, ceil_div(length, span))
    for box in boxes(script, shape, spreads, lambda part: prod(_groups(script, tiling, part))):
        yield box, (*box[:-1], slice(box[-1].start * span, box[-1].stop * span))


def _groups(script: Script, tiling: Tiling, shape: Shape) -> Shape:
    return (*shape[:-2], ceil_div(shape[-2], script.threads // tiling.lanes), shape[-1])


def _lengths(box: Box) -> Shape:
    return tuple([each.stop - each.start for each in box])

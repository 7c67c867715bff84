"""Stable sorts along an axis, by the keys of `states`.

Short rows go through a bitonic network in shared memory, where positions break ties. Long ones take
a radix sort from the lowest digit: each pass counts the digits in each tile, sums those counts up,
and moves each element to the place that they give it.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

import gpuq.lang as lang  # not by way of `gpuq`, which is above this folder
from gpuq._errors import ArgumentError
from gpuq.compiler.intrinsics import scratch
from gpuq.compiler.source import pin
from gpuq.data.buffer import Buffer
from gpuq.lang import Const
from gpuq.ops import folds, states
from gpuq.ops.axes import boxes, moved, spread, words
from gpuq.ops.dtypes import INT64, UINT32, check_number
from gpuq.ops.kernels import run_groups
from gpuq.ops.maps import contiguous, copy, reshaped
from gpuq.ops.script import Script, ceil_div, next_power
from gpuq.ops.states import Form, follows, get, key, padded, put, sums_before

pin(__name__)

MOST_LENGTH = 1 << 30  # so that every device can bind a row's counts
_NETWORK_DEPTH = 4  # elements for each thread. With 64-bit keys they take 12 KiB
_DEPTH = 8  # the same, in a radix sort
_BITS = 4
_DIGITS = 1 << _BITS
_COUNTERS = _DIGITS // 2  # of each thread, since a word holds two
_BANKS = 32
_COUNTING = folds.plain_sum(UINT32)


def sort(script: Script, b: Buffer, axis: int | None) -> None:
    """`sort` or `argsort`."""
    check_number(script.op, "b", b.dtype)
    shape, positions = (b.size,) if axis is None else b.shape, script.op == "argsort"
    length = shape[axis or 0]
    if length > MOST_LENGTH:
        raise ArgumentError(
            f"{script.op}: 'b' has {length} elements along the axis, over the limit of 2**30. "
            "Sort it in parts."
        )
    result = script.returns(shape, INT64 if positions else b.dtype)
    if not b.size:
        return
    source, result = (moved(each, axis or 0, -1) for each in (reshaped(script, b, shape), result))
    target = result if result._strides is None else script.empty(result.shape, result.dtype)
    rows = [words(each.reshape(-1, length)) for each in (contiguous(script, source), target)]
    write = _by_network if length <= script.threads * _NETWORK_DEPTH else _by_digits
    write(script, rows[0], rows[1], states.form_of(b.dtype), positions)
    if target is not result:
        copy(script, target, result)


def _by_network(
    script: Script, source: Buffer, target: Buffer, form: Form, positions: bool
) -> None:
    size = next_power(source.shape[1])
    together = script.threads * _NETWORK_DEPTH // size
    spreads = [spread(source, 1), spread(target, 1)]
    for box in boxes(script, (len(source),), spreads, lambda part: ceil_div(part[0], together)):
        args = source[box], target[box], size, form, positions, script.threads
        run_groups(script, network, args, (ceil_div(len(args[0]), together),), outputs=1)


def network(
    source: Any, target: Any, size: int, form: Const, positions: Const, width: Const
) -> None:
    """Each row is padded to `size`, a power of two."""
    (thread,), (rows, length, _) = lang.local_index(), source.shape
    first, count = lang.group_index()[0] * (width * _NETWORK_DEPTH // size), 2 + form[1] // 8
    items = scratch((width * _NETWORK_DEPTH, count), np.uint32)
    for slot in range(thread, width * _NETWORK_DEPTH, width):
        row, k = first + slot // size, slot & size - 1
        last = ~np.uint32(0)
        real = row < rows and k < length
        sorted_by = key(source[row, k], form, False, True) if real else (last, last)[: count - 1]
        put(items[slot], (*sorted_by, np.uint32(k)))
    run = 2
    while run <= size:
        step = run // 2
        while step:
            lang.barrier()
            for turn in range(_NETWORK_DEPTH // 2):
                pair = turn * width + thread
                low = 2 * pair - (pair & step - 1)
                a, b = get(items[low], count), get(items[low + step], count)
                if follows(a, b) == (low & size - 1 & run == 0):
                    put(items[low], b)
                    put(items[low + step], a)
            step //= 2
        run *= 2
    lang.barrier()
    for slot in range(thread, width * _NETWORK_DEPTH, width):
        row, k, origin = first + slot // size, slot & size - 1, items[slot, count - 1]
        if row < rows and k < length:
            put(target[row, k], (origin, 0) if positions else get(source[row, origin], count - 1))


def _by_digits(script: Script, source: Buffer, target: Buffer, form: Form, positions: bool) -> None:
    rows, length, _ = source.shape
    width = script.threads
    tile = width * _DEPTH
    tiles = ceil_div(length, tile)
    counts, starts = (script.empty((rows, _DIGITS * tiles, 1), UINT32) for _ in range(2))
    by_tile = [each.reshape(rows, _DIGITS, tiles).transpose(0, 2, 1) for each in (counts, starts)]
    # Passes are even in number, and the last must write the target.
    spare = script.empty(source.shape, source.dtype)
    values = spare, script.empty(source.shape, source.dtype) if positions else target
    orders = [script.empty((rows, length, 1), UINT32) if positions else None for _ in range(2)]
    order, shifts = None, range(64 - 8 * form[1], 64, _BITS)
    for turn, shift in enumerate(shifts):
        last = positions and shift == shifts[-1]
        moved_to = (None, target) if last else (values[turn % 2], orders[turn % 2])
        spreads = [spread(by_tile[0], 2), ((source.strides[0], tile * 8), tile * 8)]
        parts = list(boxes(script, (rows, tiles), spreads, prod))
        for some, part in parts:
            x, tallies = source[some, part.start * tile : part.stop * tile], by_tile[0][some, part]
            args = x, tallies, shift, form, width
            run_groups(script, count_digits, args, tallies.shape[:2], outputs=1, width=width)
        folds.scan(script, _COUNTING, counts, starts, exclusive=True)
        for some, part in parts:
            box = some, slice(part.start * tile, part.stop * tile)
            given = source[box], None if order is None else order[box], by_tile[1][some, part]
            targets = [each if each is None else each[some] for each in moved_to]
            _move(script, given, targets, (box[1].start, shift, form, width))
        source, order = values[turn % 2], orders[turn % 2]


def _move(
    script: Script, given: tuple[Any, ...], targets: list[Buffer | None], options: tuple[Any, ...]
) -> None:
    """Where no binding can hold a row, its tiles are gone through once for each window of it."""
    present = [each for each in targets if each is not None]
    spreads = [spread(each, 2) for each in present]
    for rows, window in boxes(script, present[0].shape[:2], spreads, lambda _: 1):
        views: list[Any] = [each if each is None else each[rows] for each in given]
        views += [each if each is None else each[rows, window] for each in targets]
        outputs = len(present) * (options[0] == 0)  # later tiles add to what these have written
        args = *views, window.start, *options
        run_groups(script, move_by_digit, args, views[2].shape[:2], outputs, options[-1])


def _digit(row: Any, shift: int, form: Form) -> int:
    """`shift` counts bits of a 64-bit key. A shorter key is its high word."""
    sorted_by = key(row, form, False, True)
    word: Any = np.where(shift < 32, sorted_by[-1], sorted_by[0])
    return np.int32(word >> np.uint32(shift & 31)) & _DIGITS - 1  # type: ignore[no-any-return]


def count_digits(source: Any, counts: Any, shift: int, form: Const, width: Const) -> None:
    (row, tile), thread = lang.group_index(), lang.local_index()[1]
    tallies = lang.shared((_DIGITS, _BANKS), np.uint32)
    digits = lang.local(_DEPTH, np.int32)
    first, length = tile * width * _DEPTH + thread, source.shape[1]
    for turn in range(_DEPTH):
        digits[turn] = _digit(source[row, min(first + turn * width, length - 1)], shift, form)
    for turn in range(_DEPTH):
        if first + turn * width < length:
            lang.atomic_add(tallies, (digits[turn] & _DIGITS - 1, thread % _BANKS), 1)
    lang.barrier()
    if thread < _DIGITS:
        total = np.uint32(0)
        for bank in range(_BANKS):
            total += tallies[thread, (bank + thread) % _BANKS]
        counts[row, tile, thread] = total


def move_by_digit(
    source: Any,
    origins: Any,
    starts: Any,
    target: Any,
    places: Any,
    window: int,
    offset: int,
    shift: int,
    form: Const,
    width: Const,
) -> None:
    """It ranks a tile's elements first, so that neighbouring threads write neighbours.

    Each thread counts the digits of a run of elements, in a counter of 16 bits for each digit. Read
    digit by digit and then thread by thread, the sums of the earlier counters are those ranks.
    """
    (row, tile), thread = lang.group_index(), lang.local_index()[1]
    first, length = tile * width * _DEPTH, source.shape[1]
    # One array serves each step in turn, since shared memory limits the workgroups at work.
    shared, count = scratch(padded(width * _DEPTH), np.uint32), 1 + form[1] // 8
    notes = lang.local(_DEPTH, np.int32)  # a digit, and above it how many of those came before
    for turn in range(_DEPTH):
        k = first + turn * width + thread
        digit = _digit(source[row, min(k, length - 1)], shift, form)
        shared[padded(turn * width + thread)] = np.where(k < length, digit, _DIGITS - 1)
    lang.barrier()
    for turn in range(_DEPTH):
        notes[turn] = shared[padded(thread * _DEPTH + turn)]
    lang.barrier()
    for turn in range(_COUNTERS):
        shared[padded(turn * width + thread)] = 0
    for turn in range(_DEPTH):
        at, half = _counter(notes[turn], thread, width)
        counter = shared[at]
        shared[at] = counter + (np.uint32(1) << half)
        notes[turn] = notes[turn] | np.int32(counter >> half & 0xFFFF) << _BITS
    lang.barrier()
    _sum_up(shared, thread, width)
    for turn in range(_DEPTH):
        at, half = _counter(notes[turn], thread, width)
        notes[turn] += np.int32(shared[at] >> half & 0xFFFF) << _BITS  # and now its rank
    bases = scratch(_DIGITS, np.int32)
    if thread < _DIGITS:
        at, half = _counter(thread, 0, width)
        before = np.int32(shared[at] >> half & 0xFFFF)
        bases[thread] = np.int32(starts[row, tile, thread]) - before - window
    lang.barrier()
    for turn in range(_DEPTH):
        shared[notes[turn] >> _BITS] = (thread * _DEPTH + turn) << _BITS | notes[turn] & _DIGITS - 1
    lang.barrier()
    for turn in range(_DEPTH):
        rank = turn * width + thread
        slot, digit = divmod(np.int32(shared[rank]), _DIGITS)
        k, place = min(first + slot, length - 1), bases[digit] + rank
        element = get(source[row, k], count)
        origin = np.uint32(offset + k) if origins is None else origins[row, k, 0]
        if first + slot < length and 0 <= place < (places if target is None else target).shape[1]:
            if target is not None:
                put(target[row, place], element)
            if places is not None:
                put(places[row, place], (origin, 0) if target is None else (origin,))


def _counter(note: int, thread: int, width: int) -> tuple[int, Any]:
    """The word that has a thread's counter for a digit, and how many bits up that is."""
    return padded((note & _COUNTERS - 1) * width + thread), np.uint32(note & _COUNTERS) * 2


def _sum_up(counters: Any, thread: int, width: int) -> None:
    """Make each counter the sum of those before it. All low halves come before the high ones."""
    total, halves = np.uint32(0), scratch((2, width, 1), np.uint32)
    for turn in range(_COUNTERS):
        total += counters[padded(thread * _COUNTERS + turn)]
    (total,) = sums_before((total,), thread, width, thread, halves)
    total += halves[0, width - 1, 0] << 16
    for turn in range(_COUNTERS):
        at = padded(thread * _COUNTERS + turn)
        counters[at], total = total, total + counters[at]
    lang.barrier()

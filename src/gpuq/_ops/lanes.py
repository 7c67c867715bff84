"""Interleaving rows into lanes, and back: `groups[g, ..., lane]` is `rows[g * lanes + lane]`."""

from __future__ import annotations

import operator
from math import prod
from typing import TYPE_CHECKING, Any

from gpuq._errors import ArgumentError
from gpuq._ops.call import ALIGNMENT, Call, ceil_div, kernel, part, raw, round_down
from gpuq._transfers import copy

if TYPE_CHECKING:
    from gpuq._buffer import Buffer

_LANES = (4, 8)
_SIZES = (1, 2, 4, 8, 16)
_STEPS = 4  # words for each thread


def interleave(rows: Buffer, lanes: int, out: Buffer | None) -> Buffer:
    call = Call("interleave", out, b=rows)
    _check_size(call, rows)
    if _integer(lanes) not in _LANES:
        raise ArgumentError(f"interleave: lanes={lanes!r} must be 4 or 8.")
    if not rows.ndim:
        raise ArgumentError("interleave: 'b' is 0-d, but must have rows. Reshape it first.")
    count, columns, lanes = len(rows), rows.shape[1:], _integer(lanes)
    groups = call.target((ceil_div(count, lanes), *columns, lanes), rows.dtype)
    _Mover(call, True, lanes).move(rows, groups, count, prod(columns))
    return call.finish(groups)


def deinterleave(groups: Buffer, count: int | None, out: Buffer | None) -> Buffer:
    call = Call("deinterleave", out, b=groups)
    _check_size(call, groups)
    if groups.ndim < 2 or groups.shape[-1] not in _LANES:
        raise ArgumentError(
            f"deinterleave: 'b' has shape {groups.shape}, but must have (groups, ..., lanes) with "
            "4 or 8 lanes, as interleave gives."
        )
    columns, lanes = groups.shape[1:-1], groups.shape[-1]
    most = len(groups) * lanes
    if count is None:
        count = most if out is None or out.ndim != groups.ndim - 1 else len(out)
    if not max(most - lanes, -1) < _integer(count) <= most:
        raise ArgumentError(
            f"deinterleave: {count!r} rows do not make {len(groups)} groups of {lanes}. Give the "
            f"number that was interleaved, from {max(most - lanes + 1, 0)} to {most}."
        )
    count = _integer(count)
    rows = call.target((count, *columns), groups.dtype)
    _Mover(call, False, lanes).move(rows, groups, count, prod(columns))
    return call.finish(rows)


def _integer(value: Any) -> int:
    """-1 for anything else."""
    try:
        return -1 if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return -1


def _check_size(call: Call, buffer: Buffer) -> None:
    if buffer.dtype.itemsize not in _SIZES:
        raise ArgumentError(
            f"{call.op}: 'b' is {buffer.dtype}, of {buffer.dtype.itemsize} bytes, but its elements "
            "must have 1, 2, 4, 8 or 16. Pad the type."
        )


class _Mover:
    def __init__(self, call: Call, interleaves: bool, lanes: int) -> None:
        self.call = call
        self.interleaves = interleaves
        self.lanes = lanes
        self.words_per_group = call.threads * _STEPS

    def move(self, rows: Buffer, groups: Buffer, count: int, columns: int) -> None:
        if not rows.size:
            return
        call, lanes = self.call, self.lanes
        nbytes = min(call.most_bytes, call.info.limits.max_groups[0] * self.words_per_group * 4)
        room = nbytes // rows.dtype.itemsize // lanes  # columns in one dispatch, over all groups
        step = round_down(max(room // columns, 1), ALIGNMENT) * lanes
        for first in range(0, count, step):
            taken = min(step, count - first)
            start = first * columns
            some_rows = part(rows, start, start + taken * columns)
            some_groups = part(groups, start, start + ceil_div(taken, lanes) * lanes * columns)
            if columns <= room:
                self._dispatch(some_rows, some_groups, taken, columns)
            else:
                self._by_strips(some_rows, some_groups, taken, columns, round_down(room, ALIGNMENT))

    def _by_strips(self, rows: Buffer, group: Buffer, count: int, columns: int, step: int) -> None:
        """One group whose rows no binding can span. Copies bring their strips together."""
        scratch = self.call.empty(count * step, rows.dtype)
        for start in range(0, columns, step):
            width = min(step, columns - start)
            pairs = [
                (
                    part(rows, row * columns + start, row * columns + start + width),
                    part(scratch, row * width, (row + 1) * width),
                )
                for row in range(count)
            ]
            if self.interleaves:
                for apart, together in pairs:
                    copy(apart, out=together)
            strip = part(group, start * self.lanes, (start + width) * self.lanes)
            self._dispatch(part(scratch, 0, count * width), strip, count, width)
            if not self.interleaves:
                for apart, together in pairs:
                    copy(together, out=apart)

    def _dispatch(self, rows: Buffer, groups: Buffer, count: int, columns: int) -> None:
        source, target = (rows, groups) if self.interleaves else (groups, rows)
        mover = kernel(
            "lanes",
            self.call.threads,
            INTERLEAVE=self.interleaves,
            LANES=self.lanes,
            SIZE=rows.dtype.itemsize,
            STEPS=_STEPS,
        )
        words = ceil_div(target.nbytes, 4)
        views = raw(source, 0, source.size), raw(target, 0, target.size)
        grid = ceil_div(words, self.words_per_group)
        self.call.run(mover, *views, count, columns, words, groups=(grid,))

"""Interleaving rows into lanes, and back: `groups[g, ..., lane]` is `rows[g * lanes + lane]`."""

from __future__ import annotations

from math import prod

from gpuq._errors import ArgumentError
from gpuq.ops.script import ALIGNMENT, Form, Script, Slice, ceil_div, kernel, round_down

_LANES = (4, 8)
_SIZES = (1, 2, 4, 8, 16)
_STEPS = 4  # words for each thread


def interleave(script: Script, b: Form, lanes: int) -> None:
    if lanes not in _LANES:
        raise ArgumentError(f"interleave: lanes={lanes} must be 4 or 8.")
    if not b.shape:
        raise ArgumentError("interleave: 'b' is 0-d, but must have rows. Reshape it first.")
    count, columns = b.shape[0], b.shape[1:]
    rows = script.takes(b)
    groups = script.returns((ceil_div(count, lanes), *columns, lanes), b.dtype)
    _Mover(script, True, lanes).move(rows, groups, count, prod(columns))


def deinterleave(script: Script, b: Form, count: int | None) -> None:
    if len(b.shape) < 2 or b.shape[-1] not in _LANES:
        raise ArgumentError(
            f"deinterleave: 'b' has shape {b.shape}, but must have (groups, ..., lanes) with 4 or "
            "8 lanes, as interleave gives."
        )
    columns, lanes = b.shape[1:-1], b.shape[-1]
    most = b.shape[0] * lanes
    count, least = most if count is None else count, max(most - lanes + 1, 0)
    if not least <= count <= most:
        raise ArgumentError(
            f"deinterleave: {count} rows do not make {b.shape[0]} groups of {lanes}. Give the "
            f"number that was interleaved, from {least} to {most}."
        )
    groups = script.takes(b)
    rows = script.returns((count, *columns), b.dtype)
    _Mover(script, False, lanes).move(rows, groups, count, prod(columns))


class _Mover:
    def __init__(self, script: Script, interleaves: bool, lanes: int) -> None:
        self.script = script
        self.interleaves = interleaves
        self.lanes = lanes
        self.words_per_group = script.threads * _STEPS

    def move(self, rows: Slice, groups: Slice, count: int, columns: int) -> None:
        script, lanes, itemsize = self.script, self.lanes, rows.dtype.itemsize
        if itemsize not in _SIZES:
            raise ArgumentError(
                f"{script.op}: 'b' is {rows.dtype}, of {itemsize} bytes, but its elements must "
                "have 1, 2, 4, 8 or 16. Pad the type."
            )
        if not rows.size:
            return
        nbytes = min(script.most_bytes, script.info.limits.max_groups[0] * self.words_per_group * 4)
        room = nbytes // itemsize // lanes  # columns in one dispatch, over all groups
        step = round_down(max(room // columns, 1), ALIGNMENT) * lanes
        for first in range(0, count, step):
            taken, start = min(step, count - first), first * columns
            some_rows = rows.part(start, start + taken * columns)
            some_groups = groups.part(start, start + ceil_div(taken, lanes) * lanes * columns)
            if columns <= room:
                self._dispatch(some_rows, some_groups, taken, columns)
            else:
                self._by_strips(some_rows, some_groups, taken, columns, round_down(room, ALIGNMENT))

    def _by_strips(self, rows: Slice, group: Slice, count: int, columns: int, step: int) -> None:
        """One group whose rows no binding can span. Copies bring their strips together."""
        scratch = self.script.empty(count * step, rows.dtype)
        for start in range(0, columns, step):
            width = min(step, columns - start)
            pairs = [
                (
                    rows.part(row * columns + start, row * columns + start + width),
                    scratch.part(row * width, (row + 1) * width),
                )
                for row in range(count)
            ]
            if self.interleaves:
                for apart, together in pairs:
                    self.script.copy(apart, together)
            strip = group.part(start * self.lanes, (start + width) * self.lanes)
            self._dispatch(scratch.part(0, count * width), strip, count, width)
            if not self.interleaves:
                for apart, together in pairs:
                    self.script.copy(together, apart)

    def _dispatch(self, rows: Slice, groups: Slice, count: int, columns: int) -> None:
        slices = (rows, groups) if self.interleaves else (groups, rows)
        mover = kernel(
            "lanes",
            self.script.threads,
            INTERLEAVE=self.interleaves,
            LANES=self.lanes,
            SIZE=rows.dtype.itemsize,
            STEPS=_STEPS,
        )
        words = ceil_div(slices[1].nbytes, 4)
        grid = ceil_div(words, self.words_per_group)
        self.script.dispatch(mover, slices, (count, columns, words), grid)

"""Interleaving rows into lanes, and back: `groups[g, ..., lane]` is `rows[g * lanes + lane]`."""

from __future__ import annotations

from collections.abc import Iterator

from gpuq._errors import ArgumentError
from gpuq.data.buffer import Buffer
from gpuq.ops.axes import moved
from gpuq.ops.maps import copy
from gpuq.ops.script import Script, ceil_div

_LANES = (4, 8)


def interleave(script: Script, b: Buffer, lanes: int) -> None:
    if lanes not in _LANES:
        raise ArgumentError(f"interleave: lanes={lanes} must be 4 or 8.")
    if not b.shape:
        raise ArgumentError("interleave: 'b' is 0-d, but must have rows. Reshape it first.")
    shape = (ceil_div(len(b), lanes), *b.shape[1:], lanes)
    groups = script.returns(shape, b.dtype, contiguous=bool(len(b) % lanes))
    if len(b) % lanes:
        script.fill(groups[-1], 0)
    for rows, part in _pairs(b, groups):
        copy(script, rows, part)


def deinterleave(script: Script, b: Buffer, count: int | None) -> None:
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
    for rows, part in _pairs(script.returns((count, *columns), b.dtype), b):
        copy(script, part, rows)


def _pairs(rows: Buffer, groups: Buffer) -> Iterator[tuple[Buffer, Buffer]]:
    """Views of the two with the same elements: in the full groups, and in any last one."""
    lanes, groups = groups.shape[-1], moved(groups, -1, 1)
    full, rest = divmod(len(rows), lanes)
    yield rows[: full * lanes].reshape(groups[:full].shape), groups[:full]
    if rest:
        yield rows[full * lanes :], groups[full, :rest]

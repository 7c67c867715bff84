"""Cutting a stack of matrix products into blocks that one dispatch can take. Only arithmetic."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from gpuq.ops.script import ALIGNMENT, ceil_div, most_bytes, round_down

if TYPE_CHECKING:
    from gpuq.device.info import DeviceInfo
    from gpuq.ops.tilings import Tiling

# A product's axes, and those that a, b and c have.
BATCH, M, N, K = range(4)
AXES = ((BATCH, M, K), (BATCH, K, N), (BATCH, M, N))

# The multiply-adds in one dispatch. A driver may reset a GPU after 2 s, and these take half a
# second at 140 GFLOP/s on a discrete GPU, at 4 on a CPU, and at 17 on anything else.
_MOST_WORK = {"discrete": 1 << 35, "software": 1 << 30}
_MOST_WORK_ELSEWHERE = 1 << 32
_COSTS = {"skinny": 8, "tiled": 1, "cooperative": 0.25}
_WIDE_COST = 16  # of 64-bit arithmetic, on GPUs that are not made for it
# The elements of the inner axis that one thread goes through. This bounds the time of a dispatch
# with few workgroups, and the rounding error of a running sum.
_MOST_DEPTH = 1 << 14


class MatrixLayout(NamedTuple):
    """Where a stack of matrices lies in a buffer, in elements. Columns are adjacent."""

    itemsize: int
    start: int
    layer: int
    row: int

    @property
    def strides(self) -> tuple[int, int, int]:
        return self.layer, self.row, 1


class MatmulBlock(NamedTuple):
    """`c = a @ b` for each layer, or with `adds`, `c += a @ b`. No length is 0."""

    lengths: tuple[int, ...]
    layouts: tuple[MatrixLayout, ...]
    adds: bool = False

    def reaches(self, operand: int) -> list[int]:
        """How far each axis of a, b or c takes its last element from its first."""
        strides = zip(AXES[operand], self.layouts[operand].strides, strict=True)
        return [(self.lengths[axis] - 1) * stride for axis, stride in strides]

    def extent(self, operand: int) -> int:
        return sum(self.reaches(operand)) + 1

    def grid(self, tiling: Tiling) -> tuple[int, int, int]:
        batch, m, n, _ = self.lengths
        return ceil_div(n, tiling.columns), ceil_div(m, tiling.rows), batch

    def slice(self, axis: int, start: int, stop: int) -> MatmulBlock:
        lengths = (*self.lengths[:axis], stop - start, *self.lengths[axis + 1 :])
        layouts = tuple(
            layout._replace(start=layout.start + start * layout.strides[axes.index(axis)])
            if axis in axes
            else layout
            for axes, layout in zip(AXES, self.layouts, strict=True)
        )
        return MatmulBlock(lengths, layouts, self.adds or (axis == K and start > 0))


def cut(block: MatmulBlock, tiling: Tiling, info: DeviceInfo) -> Iterator[MatmulBlock]:
    """Halve it until each part is within the limits. The parts must run in this order."""
    axis = _too_long(block, tiling, info)
    if axis is None:
        yield block
        return
    length = block.lengths[axis]
    middle = length // 2 if axis == BATCH else round_down(length // 2, ALIGNMENT)
    yield from cut(block.slice(axis, 0, middle), tiling, info)
    yield from cut(block.slice(axis, middle, length), tiling, info)


def _too_long(block: MatmulBlock, tiling: Tiling, info: DeviceInfo) -> int | None:
    # A binding starts at the aligned place before its block, and ends at a whole word.
    room = most_bytes(info) - ALIGNMENT - 4
    for operand, layout in enumerate(block.layouts):
        if block.extent(operand) * layout.itemsize > room:
            reaches = block.reaches(operand)
            return AXES[operand][reaches.index(max(reaches))]
    grid, k = block.grid(tiling), block.lengths[K]
    for axis, groups, most in zip((N, M, BATCH), grid, info.limits.max_groups, strict=True):
        if groups > min(most, 1 << 22):  # and so under 2**32 threads
            return axis
    if k > _MOST_DEPTH * (tiling.depth // 4 if tiling.kernel == "skinny" else 1):
        return K
    depth = ceil_div(k, tiling.depth) * tiling.depth
    work = grid[0] * grid[1] * grid[2] * tiling.rows * tiling.columns * depth
    cost = _COSTS[tiling.kernel] * (_WIDE_COST if block.layouts[0].itemsize == 8 else 1)
    if work * cost <= _MOST_WORK.get(info.kind, _MOST_WORK_ELSEWHERE) or max(grid) == 1:
        return None
    # Blocks of whole rows write ranges of c that are apart, so they need no barrier between them.
    return BATCH if grid[2] > 1 else M if grid[1] > 1 else N

"""The dispatches of a stack of matrix products, in the types that the kernels have."""

from __future__ import annotations

import numpy as np

from gpuq.device.info import DeviceInfo
from gpuq.launch.kernel import Kernel
from gpuq.ops.blocks import AXES, BATCH, K, MatmulBlock, MatrixLayout, cut
from gpuq.ops.convert import convert
from gpuq.ops.script import ALIGNMENT, DType, Script, Slice, ceil_div, kernel
from gpuq.ops.tilings import Tiling, from_table, matrix_form, subgroup_size

# Enough workgroups to fill a large GPU. A product with far fewer shares out its inner axis too, if
# that has enough of a tiling's steps to repay the jobs that add up the shares.
_WANTED_GROUPS = 1024
_LEAST_STEPS_TO_SHARE = 64
_LEAST_STEPS_IN_SHARE = 8


def sum_type(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def multiply(
    script: Script, tiling: Tiling, whole: MatmulBlock, a: Slice, b: Slice, c: Slice
) -> None:
    """`c` holds the results and nothing else, in any type that the sums convert to."""
    batch, m, n, k = whole.lengths
    steps = k // tiling.depth
    shares = min(_WANTED_GROUPS // tiling.groups(m, n), steps // _LEAST_STEPS_IN_SHARE)
    if shares >= 8 * batch and steps >= _LEAST_STEPS_TO_SHARE * batch:
        for layer in range(batch):
            result = c.part(layer * m * n, (layer + 1) * m * n)
            _by_shares(script, tiling, whole.slice(BATCH, layer, layer + 1), shares, a, b, result)
        return
    blocks = list(cut(whole, tiling, script.info))
    sums = sum_type(a.dtype)
    rounds = c.dtype == np.float16 and all(
        _in_vectors(block, 2, 4) and not block.adds for block in blocks
    )
    target = c if rounds or c.dtype == sums else script.empty(c.size, sums)
    for block in blocks:
        _dispatch(script, tiling, block, (a, b, target))
    if target is not c:
        convert(script, target, c)


def _by_shares(
    script: Script, tiling: Tiling, whole: MatmulBlock, shares: int, a: Slice, b: Slice, c: Slice
) -> None:
    """Treat runs of the inner axis as a stack of products, and add those up with another."""
    _, m, n, k = whole.lengths
    depth = ceil_div(k, shares * tiling.depth) * tiling.depth
    full, rest = divmod(k, depth)
    count, sums = full + bool(rest), sum_type(a.dtype)
    partials = script.empty(count * m * n, sums)
    left, right, _ = whole.layouts
    layouts = (
        left._replace(layer=depth),
        right._replace(layer=depth * right.row),
        MatrixLayout(sums.itemsize, 0, m * n, n),
    )
    stack = MatmulBlock((count, m, n, depth), layouts)
    blocks = [stack.slice(BATCH, 0, full)]
    if rest:
        blocks.append(stack.slice(BATCH, full, count).slice(K, 0, rest))
    for each in blocks:
        for block in cut(each, tiling, script.info):
            _dispatch(script, tiling, block, (a, b, partials))
    ones = script.empty(count, sums)
    script.fill(ones, 1)
    total = dense(sums, 1, 1, m * n, count)
    multiply(script, from_table(script.info, sums, *total.lengths), total, ones, partials, c)


def dense(dtype: DType, batch: int, m: int, n: int, k: int) -> MatmulBlock:
    """The products of two whole stacks."""
    size = dtype.itemsize
    layouts = (
        MatrixLayout(size, 0, m * k, k),
        MatrixLayout(size, 0, k * n, n),
        MatrixLayout(sum_type(dtype).itemsize, 0, m * n, n),
    )
    return MatmulBlock((batch, m, n, k), layouts)


def _dispatch(
    script: Script, tiling: Tiling, block: MatmulBlock, slices: tuple[Slice, ...]
) -> None:
    bound, places = [], []
    for operand, (layout, part) in enumerate(zip(block.layouts, slices, strict=True)):
        skipped = layout.start % (ALIGNMENT // part.dtype.itemsize)
        stop = layout.start + block.extent(operand)
        if part.dtype.itemsize == 2:
            stop = min(stop + stop % 2, part.size)
        bound.append(part.part(layout.start - skipped, stop))
        places += [skipped, *_strides(block, operand)]
    program = _kernel(script.info, tiling, block, slices[0].dtype, slices[2].dtype)
    script.dispatch(program, tuple(bound), (*block.lengths[1:], *places), *block.grid(tiling))


def _kernel(
    info: DeviceInfo, tiling: Tiling, block: MatmulBlock, given: DType, made: DType
) -> Kernel:
    width = 8 if tiling.kernel == "cooperative" else 4
    constants = {
        "ROWS": tiling.rows,
        "COLUMNS": tiling.columns,
        "DEPTH": tiling.depth,
        "PART_ROWS": tiling.part_rows,
        "PART_COLUMNS": tiling.part_columns,
        "A_VECTORS": _in_vectors(block, 0, width),
        "B_VECTORS": _in_vectors(block, 1, width),
        "C_VECTORS": _in_vectors(block, 2, 4),
        "HALVES": given == np.float16,
        "C_HALVES": made == np.float16,
        "ADDS": block.adds,
    }
    if tiling.kernel == "cooperative":
        form = matrix_form(info)
        assert form is not None
        constants.update(M=form.m, N=form.n, K=form.k)
        return kernel("matmul_cooperative", tiling.threads(info), subgroup_size(info), **constants)
    right = block.layouts[1]
    if tiling.kernel == "skinny" and right.row == 1:
        terms = right.start, _strides(block, 1)[0], block.lengths[K]
        constants.update(COLUMN=True, B_VECTORS=not any(term % 4 for term in terms))
    name = f"matmul_{tiling.kernel}_{sum_type(given)}"
    return kernel(name, tiling.threads(info), None, **constants)


def _strides(block: MatmulBlock, operand: int) -> list[int]:
    """Of layers and rows. One that is never taken may be past 32 bits, so it is given as 0."""
    layout, (batch, rows, _) = block.layouts[operand], AXES[operand]
    return [layout.layer * (block.lengths[batch] > 1), layout.row * (block.lengths[rows] > 1)]


def _in_vectors(block: MatmulBlock, operand: int, width: int) -> bool:
    columns = block.lengths[AXES[operand][2]]
    terms = block.layouts[operand].start, columns, *_strides(block, operand)
    return not any(term % width for term in terms)

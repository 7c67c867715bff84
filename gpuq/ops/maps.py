"""Running a function of numbers over views. Every copy of a strided view is such a run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import gcd, prod
from types import FunctionType
from typing import Any, cast

from gpuq._errors import ArgumentError
from gpuq.compiler.maps import Map
from gpuq.compiler.source import Function, pin
from gpuq.data.buffer import Buffer, is_dense
from gpuq.launch.grids import ROW_BITS, shared_out
from gpuq.launch.jit import PythonKernel
from gpuq.launch.views import is_aligned
from gpuq.ops.axes import boxes, merged, moved, repeated, spread, units, widest_unit
from gpuq.ops.dtypes import DType
from gpuq.ops.kernels import types_of
from gpuq.ops.script import OpStep, Script, Shape, ceil_div

pin(__name__)

# A GPU reaches its memory's speed only if each thread has about this many bytes under way.
_RUN_BYTES = 16
_LONGEST_RUN = 8
# A workgroup lies along the last axis, as far as that goes, unless a view runs across it.
LONG_ROWS = 8


class Mapper:
    """The kernels of one function. Its `constants` are the parameters fixed at translation."""

    def __init__(
        self, function: Function, constants: frozenset[str] = frozenset(), checked: bool = False
    ) -> None:
        self.function = function
        self.constants = constants
        self.checked = checked
        self.kernels: dict[Hashable, PythonKernel] = {}

    def write(
        self,
        script: Script,
        numbers: Mapping[str, Any],
        others: Mapping[str, Any],
        results: Sequence[Buffer],
        brief: bool = True,
        dtypes: Sequence[DType] = (),
    ) -> None:
        """`numbers` are the call's own. `others` are constants, and views that broadcast.

        A function that is not `brief` is worth no second copy in its kernel. `dtypes` are the types
        of its results, if their buffers may have others.
        """
        shape, count = results[0].shape, len(results)
        if not prod(shape):
            return
        names = [name for name, each in others.items() if isinstance(each, Buffer)]
        views = [*results, *[repeated(aligned(script, others[name]), shape) for name in names]]
        views, row_bits = _tiled(merged(views, len(shape)))
        shape, widest = views[0].shape, max([each.dtype.itemsize for each in views])
        axis = shape.index(max(shape))
        run = min(_RUN_BYTES // widest, _LONGEST_RUN) if brief else 1

        def grid(part: Shape) -> Shape:
            return (*part[:axis], ceil_div(part[axis], run), *part[axis + 1 :])

        spreads = [spread(view, len(shape)) for view in views]
        parts = list(boxes(script, shape, spreads, lambda part: groups_of(grid(part), row_bits)))
        for result in views[:count]:
            if is_dense(result) and not all(is_dense(result[box]) for box in parts):
                _renew(script, result, views[count:])
        types = types_of((*numbers.values(), *views))
        own = tuple(dtypes or [each.dtype for each in results])
        kernel = self._kernel((*numbers, *others), own, run, axis, row_bits, types)
        for box in parts:
            cut = [view[box] for view in views]
            given = {**others, **dict(zip(names, cut[count:], strict=True))}
            args, threads = (*numbers.values(), *given.values(), *cut[:count]), grid(cut[0].shape)
            scalar = threads[0] if len(threads) == 1 else threads
            script.steps.append(OpStep(kernel, args, scalar, count, bool(numbers)))

    def _kernel(
        self,
        parameters: tuple[str, ...],
        results: tuple[DType, ...],
        run: int,
        axis: int,
        row_bits: int,
        types: Hashable,
    ) -> PythonKernel:
        key = parameters, results, run, axis, row_bits, types
        if key not in self.kernels:
            function = Map(self.function, parameters, results, run, axis)
            self.kernels[key] = PythonKernel._of(function, self.constants, self.checked, row_bits)
        return self.kernels[key]


@functools.cache
def mapper(function: Callable[..., Any], *constants: str) -> Mapper:
    """For a function of gpuq's own."""
    return Mapper(Function(cast("FunctionType", function)), frozenset(constants))


def groups_of(threads: Shape, row_bits: int) -> int:
    """The most workgroups that a device makes of a grid."""
    return prod(map(ceil_div, threads, [1 << each for each in shared_out(threads, 128, row_bits)]))


def broadcast_shape(op: str, views: Mapping[str, Buffer]) -> Shape:
    rank = max([view.ndim for view in views.values()], default=0)
    padded = [(1,) * (rank - view.ndim) + view.shape for view in views.values()]
    lengths = [{*column} - {1} for column in zip(*padded, strict=True)]
    if any(len(each) > 1 for each in lengths):
        shapes = " and ".join([f"'{name}' of shape {view.shape}" for name, view in views.items()])
        raise ArgumentError(
            f"{op}: {shapes} do not broadcast. From the last axis on, their lengths must be equal "
            "or 1. To add an axis, index with None, as in b[:, None]."
        )
    return tuple([min(each, default=1) for each in lengths])


def copy(script: Script, source: Buffer, target: Buffer) -> None:
    """Of any type and alignment. The source broadcasts, and must not overlap the target."""
    if not target.size:
        return
    pair = [units(each, 1) for each in (target, repeated(source, target.shape))]
    pair = merged(pair, target.ndim + 1)
    if all(each._strides is None for each in pair):
        script.steps.append(OpStep("copy", (pair[1], pair[0])))
        return
    if all(each.strides[-1] == 1 for each in pair):
        size = gcd(widest_unit(*[each[..., 0] for each in pair]), pair[0].shape[-1])
        pair = [each.view(f"u{size}") for each in pair]
    mapper(unchanged).write(script, {}, {"x": pair[1]}, pair[:1])


def unchanged(x: Any) -> Any:
    return x


def contiguous(script: Script, view: Buffer) -> Buffer:
    return view if view._strides is None and is_aligned(view) else _copied(script, view)


def aligned(script: Script, view: Buffer) -> Buffer:
    return view if is_aligned(view) else _copied(script, view)


def reshaped(script: Script, view: Buffer, shape: Shape) -> Buffer:
    """As in numpy: a view if there is one, and else a copy."""
    result = view._reshaped(shape)
    return _copied(script, view).reshape(shape) if result is None else result


def _copied(script: Script, view: Buffer) -> Buffer:
    result = script.empty(view.shape, view.dtype)
    copy(script, view, result)
    return result


def _tiled(views: list[Buffer]) -> tuple[list[Buffer], int]:
    """If a view runs along another axis, a workgroup is a tile of that and the last."""
    for view in views:
        steps = [abs(each) or view._span.hi for each in view.strides]
        if (axis := steps.index(min(steps))) < view.ndim - 1 and view.strides[-1]:
            return [moved(each, axis, -2) for each in views], ROW_BITS
    return views, LONG_ROWS


def _renew(script: Script, result: Buffer, inputs: Sequence[Buffer]) -> None:
    """No step with gaps in its part makes spoiled bytes good again, so a fill does that first."""
    if not any(each._span.overlaps(result._span) for each in inputs):
        script.fill(result, 0)

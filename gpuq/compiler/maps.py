"""A function of numbers as a kernel: the loads before it, the stores behind it, and its types."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

import gpuq.lang as lang  # not by way of `gpuq`, which would import the compiler for it
from gpuq.compiler import arrays
from gpuq.compiler.arrays import Array
from gpuq.compiler.builder import TRUE, Builder, Frame, Value, kind_of, known
from gpuq.compiler.calls import Translator
from gpuq.compiler.conversions import cast, check_fit
from gpuq.compiler.flow import Names, is_tuple
from gpuq.compiler.grid import Grid
from gpuq.compiler.source import Function
from gpuq.compiler.types import BOOL, INT, Refusal, Type
from gpuq.kernel.opcodes import Op

_OF_THE_GRID = (
    lang.index, lang.local_index, lang.group_index, lang.group_count, lang.shared, lang.barrier,
    lang.group_sum, lang.group_min, lang.group_max,
)  # fmt: skip
_CAST = "That is the buffers' type. For a wider result, return np.int32(v)."


class Map(Function):
    """A kernel that takes the function's `parameters` in that order, and then its `results`.

    All of its arrays have one shape, which is the grid's, but that each thread takes `run` elements
    along `axis`: those that lie a grid's length apart. A result is given its own type, which
    `results` has, before it takes its array's. With no results, the kernel is of use only for what
    the function returns.
    """

    def __init__(
        self,
        function: Function,
        parameters: Sequence[str],
        results: Sequence[np.dtype[Any]],
        run: int,
        axis: int,
    ) -> None:
        self.function = function
        self.name, self.line, self.module, self.live = function.name, function.line, __name__, None
        self.defaults = {}
        self.inputs = list(parameters)
        stem = "out" + "_" * max(map(len, parameters), default=0)  # longer than any of theirs
        self.results = {f"{stem}{number}": dtype for number, dtype in enumerate(results)}
        self.run = run
        self.axis = axis
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature(
            [inspect.Parameter(name, kind) for name in (*self.inputs, *self.results)]
        )

    def apply(self, translator: Translator, grid: Grid, names: Names) -> Any:
        """Write the kernel's body. Gives what the function returns."""
        b = translator.b
        b.frames.append(Frame(self))
        b.notes_casts = not self.results
        translator.special.update(dict.fromkeys(_OF_THE_GRID, _no_grid))
        # All loads come first, so that they are under way together.
        turns = [self._load(translator, grid, names, turn) for turn in range(self.run)]
        for inside, index, arguments in turns:
            with b.writer.when(b.id(inside)):
                returned = translator.inline(self.function, arguments)
                b.frames.append(Frame(self.function))
                for name, value in zip(self.results, _numbers(returned), strict=False):
                    _store(b, Array(names[name].storage, index), value, self.results[name])
                b.frames.pop()
        b.frames.pop()
        return returned

    def _load(
        self, translator: Translator, grid: Grid, names: Names, turn: int
    ) -> tuple[Value, tuple[Value, ...], Names]:
        """Past the end, a thread loads its first elements again."""
        b, index, inside = translator.b, list(grid.index), TRUE
        if turn:
            ahead = b.op(Op.I_MUL, INT, grid.extents[self.axis], known(INT, turn))
            position = b.op(Op.I_ADD, INT, index[self.axis], ahead)
            inside = b.op(
                Op.U_LESS, BOOL, position, names[next(iter(self.results))].shape[self.axis]
            )
            index[self.axis] = b.select(inside, position, index[self.axis])
        arguments = {name: names[name] for name in self.inputs}
        for name, thing in arguments.items():
            if isinstance(thing, Array):
                arguments[name] = arrays.load(b, Array(thing.storage, tuple(index)))
        return inside, tuple(index), arguments


def _store(b: Builder, element: Array, value: Value, dtype: np.dtype[Any]) -> None:
    """As in numpy, a Python int must fit, where an integer with a type wraps round."""
    if value.type.weak and value.type.integer and dtype.kind in "iu" and dtype.itemsize < 4:
        check_fit(b, value, Type(dtype.kind, 8 * dtype.itemsize), _CAST)
    arrays.store(b, element, value if dtype == element.storage.dtype else cast(b, value, dtype))


def _numbers(returned: Any) -> Sequence[Value]:
    members = returned if is_tuple(returned) and returned else (returned,)
    for each in members:
        if not isinstance(each, Value):
            raise Refusal(
                f"An elementwise function must return a number, or a tuple of numbers, but this "
                f"gives {kind_of(each)}. To write to arrays, use @gpuq.jit."
            )
    return members


def _no_grid(*_: Any, **__: Any) -> None:
    raise Refusal(
        "An elementwise function sees one element, and no index or workgroup. Use @gpuq.jit."
    )

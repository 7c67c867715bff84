"""A thread's indices, from those that Vulkan gives it.

Every workgroup is one row of threads to Vulkan, and is cut into axes here. So no device's limit on
the shape of a workgroup matters, and a kernel of any rank has whole subgroups.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from gpuq.compiler.builder import ONE, TRUE, ZERO, Builder, Value, known
from gpuq.compiler.types import BOOL, INT, UINT32
from gpuq.kernel.opcodes import BuiltIn, Decoration, Op, StorageClass

_MOST = INT.bounds[1]


class GridForm(NamedTuple):
    """What a translation depends on of a grid. The rest comes with each dispatch.

    That is: the threads along each axis; if `local_size` is None, that, and for each axis but the
    first its base-2 logarithm and its mask; and if it is "folded", the workgroups in each of
    Vulkan's rows. An "indirect" grid has none of them.
    """

    rank: int
    scalar: bool
    """Whether an index is an int, and no tuple."""
    threads: int
    """In one workgroup."""
    local_size: tuple[int, ...] | None
    stated: bool
    """Whether the user chose that."""
    mapping: Literal["direct", "folded", "indirect"]

    @property
    def words(self) -> int:
        if self.mapping == "indirect":
            return 0
        sizes = 3 * self.rank - 2 if self.local_size is None else 0
        return self.rank + sizes + (self.mapping == "folded")


class Grid:
    """Making one writes the start of the kernel, where workgroups that are too many return."""

    def __init__(self, b: Builder, form: GridForm, given: list[Value]) -> None:
        self.b = b
        self.form = form
        self.seen = False  # whether the kernel asks for its size
        self.inputs: dict[int, int] = {}
        self.extents, rest = given[: form.rank], given[form.rank :]
        self.lane = self.built_in(BuiltIn.LOCAL_INVOCATION_INDEX, form.threads - 1, False)
        if form.local_size is None:
            self.sizes = rest[: form.rank]
            self.local = self._cut(self.lane, self.sizes, rest[form.rank :])
        else:
            self.sizes = [known(INT, each) for each in form.local_size]
            self.local = self._cut(self.lane, self.sizes, None)
        self.group = self._group(rest)
        self.index = []
        for axis, size in enumerate(self.sizes):
            local = self.local[axis].but(lo=0, hi=min(size.hi, form.threads) - 1, sure=True)
            self.local[axis] = local.but(axis=("local", axis))
            start = self._op(Op.I_MUL, self.group[axis], size)
            self.index.append(self._op(Op.I_ADD, start, local).but(axis=("index", axis)))

    def inside(self) -> Value:
        """Whether the index is one that was asked for."""
        inside = TRUE
        for index, extent in zip(self.index, self.extents, strict=False):
            inside = self.b.both(inside, self.b.op(Op.U_LESS, BOOL, index, extent))
        return inside

    def counts(self) -> list[Value]:
        if self.form.mapping == "indirect":
            return self._triple(BuiltIn.NUM_WORKGROUPS)[: self.form.rank]
        return [
            self._op(Op.I_ADD, self._op(Op.U_DIV, self._op(Op.I_SUB, extent, ONE), size), ONE).but(
                lo=1, hi=_MOST
            )
            for extent, size in zip(self.extents, self.sizes, strict=True)
        ]

    def shown(self, members: list[Value]) -> Value | tuple[Value, ...]:
        return members[0] if self.form.scalar else tuple(members)

    def group_count(self) -> Value | tuple[Value, ...]:
        self.seen = True
        return self.shown(self.counts())

    def built_in(self, which: int, most: int, uniform: bool) -> Value:
        value = Value(INT, self._load(which, self.b.type(UINT32)), uniform)
        value.lo, value.hi = 0, most
        return value

    def _group(self, rest: list[Value]) -> list[Value]:
        b, rank, ids = self.b, self.form.rank, self._triple(BuiltIn.WORKGROUP_ID)
        if self.form.mapping == "direct":
            return ids[:rank][::-1]
        if self.form.mapping == "indirect":
            group, tests = ids[:rank], [b.op(Op.U_LESS, BOOL, ZERO, each) for each in ids[rank:]]
        else:
            counts, number = self.counts(), self._op(Op.I_MUL, ids[1], rest[-1])
            group = self._cut(self._op(Op.I_ADD, number, ids[0]), counts, None)
            tests = [b.op(Op.U_LESS_EQUAL, BOOL, counts[0], group[0])]
        for surplus in tests:
            with b.writer.when(surplus.id):
                b.writer.do(Op.RETURN)
        return group

    def _cut(self, number: Value, sizes: list[Value], bits: list[Value] | None) -> list[Value]:
        """Into digits, the last of which varies fastest."""
        digits = []
        for axis in range(len(sizes) - 1, 0, -1):
            if bits is None:
                digits.append(self._op(Op.U_MOD, number, sizes[axis]))
                number = self._op(Op.U_DIV, number, sizes[axis])
            else:
                digits.append(self._op(Op.BITWISE_AND, number, bits[2 * axis - 1]))
                number = self._op(Op.SHIFT_RIGHT_LOGICAL, number, bits[2 * axis - 2])
        return [number, *digits[::-1]][: len(sizes)]

    def _op(self, code: int, x: Value, y: Value) -> Value:
        """Grids are limited so that none of these overflows, but for an indirect one's."""
        result = self.b.op(code, INT, x, y, bounds=(0, _MOST - 1))
        result.sure = self.form.mapping != "indirect"
        return result

    def _triple(self, which: int) -> list[Value]:
        b = self.b
        vector = self._load(which, b.writer.declare(Op.TYPE_VECTOR, b.type(UINT32), 3))
        return [b.part(vector, axis, INT, True).but(lo=0, hi=_MOST - 1) for axis in range(3)]

    def _load(self, which: int, type_id: int) -> int:
        w = self.b.writer
        if which not in self.inputs:
            self.inputs[which] = w.global_variable(StorageClass.INPUT, type_id)
            w.decorate(self.inputs[which], Decoration.BUILT_IN, which)
        return w.pure(Op.LOAD, type_id, self.inputs[which])

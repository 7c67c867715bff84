"""Numbers that are known only when the kernel runs, and the state of one translation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuq._errors import UnsupportedError
from gpuq.compiler.reports import Reports
from gpuq.compiler.source import Function
from gpuq.compiler.types import (
    BOOL,
    FLOAT32,
    INT,
    INT32,
    PYTHON_BOOL,
    UINT32,
    Refusal,
    Type,
    type_of,
)
from gpuq.compiler.writer import Writer
from gpuq.kernel.opcodes import Op
from gpuq.kernel.report import Describe

# By a value's id and kind, as a cast may keep the id: its bounds, and whether those are `sure`.
Bounds = dict[tuple[int, str], tuple[int, int, bool]]

_LARGEST_FLOAT32 = 2.0**128 - 2.0**103  # from which it would round to infinity


class Target(NamedTuple):
    """All that a translation depends on of a device."""

    features: frozenset[str]
    push_bytes: int
    least_subgroup: int
    """The fewest threads that a subgroup may have, or 0 if subgroups have no arithmetic."""
    exact: bool
    """Whether it divides and takes roots as IEEE 754 says, which only CPUs do."""
    special_floats: tuple[int, ...]
    """The sizes of float for which it can promise infinities, NaN and a signed zero."""


class Value:
    """A number. It never changes. A `constant` has no `id` until it is needed.

    An integer lies from `lo` to `hi`. Unless that is `sure`, it holds only if nothing overflowed:
    good enough to drop a check, but not to keep a thread within its memory.
    """

    __slots__ = (
        "axis", "constant", "hi", "id", "implies", "lo", "origin", "sure", "type", "uniform",
        "widened", "words",
    )  # fmt: skip

    def __init__(self, type_: Type, id_: int, uniform: bool, constant: Any = None) -> None:
        self.type = type_
        self.id = id_
        self.uniform = uniform  # the same in all of a workgroup's threads
        self.constant = constant
        bounds: tuple[Any, Any] = type_.bounds if constant is None else (constant, constant)
        self.lo, self.hi = bounds
        self.sure = True
        self.axis: tuple[str, int] | None = None  # if it is a member of an index: which, of which
        self.origin: tuple[Any, ...] | None = None  # the operation that made it, for fusing
        self.implies: tuple[Bounds, Bounds] | None = None  # where it is false, and where true
        self.widened: Callable[[], Value] | None = None  # of a float argument, all its digits
        self.words: tuple[int, int] | None = None  # a Python int past int32, low word first

    def but(self, **changes: Any) -> Value:
        other = Value.__new__(Value)
        for name in Value.__slots__:
            setattr(other, name, changes[name] if name in changes else getattr(self, name))
        return other

    def within(self, lo: int, hi: int) -> bool:
        return bool(lo <= self.lo and self.hi <= hi)


def known(type_: Type, constant: Any) -> Value:
    return Value(type_, 0, True, constant)


TRUE, FALSE, ZERO, ONE = (
    known(PYTHON_BOOL, True),
    known(PYTHON_BOOL, False),
    known(INT, 0),
    known(INT, 1),
)


class Frame:
    """A function that is being translated, and the line that it has come to."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.line = function.line


class Region:
    """A branch, a loop, a turn of one, or a call. It is `divergent` if only some of the threads
    that entered it may still be in it."""

    def __init__(self, divergent: bool = False) -> None:
        self.divergent = divergent
        self.barrier = ""  # where the first one in it is
        self.agreed = 0  # of a loop: a variable for whether its uniform checks have all held


class Builder:
    routine: Callable[..., Any]
    """Calls a function of gpuq's own that is written in the kernel language."""

    def __init__(self, target: Target, real: Type, checked: bool, report: tuple[int, int]) -> None:
        self.writer = Writer()
        self.reports = Reports(self.writer, report)
        self.target = target
        self.real = real._replace(weak=True)  # what Python's floats are
        self.checked = checked
        self.notes_nan = self.notes_casts = self.cooperates = False
        self.frames: list[Frame] = []
        self.regions: list[Region] = []
        # Numbers that do not fit. A loop may yet promote their variable, and be translated again.
        self.misfits: list[str] = []
        self.describe: Callable[[Sequence[int]], str] = lambda _: ""  # the thread, from a report

    def where(self) -> str:
        """The user's lines that lead here, as in a traceback."""
        return "".join([each.function.quote(each.line) for each in self.frames])

    def number(self, value: Any) -> Value:
        if isinstance(value, np.generic):
            return known(type_of(value.dtype), value.item())
        if isinstance(value, bool):
            return TRUE if value else FALSE
        return known(INT, int(value)) if isinstance(value, int) else known(self.real, float(value))

    def type(self, type_: Type) -> int:
        if type_.bits == 64:
            feature = "shaderFloat64" if type_.kind == "f" else "shaderInt64"
            if feature not in self.target.features:
                raise UnsupportedError(
                    f"lacks {type_} ({feature}). Use {type_._replace(bits=32)}, or choose another "
                    f"device.{self.where()}"
                )
        return self.writer.type(type_)

    def id(self, value: Value) -> int:
        if value.id:
            return value.id
        self.type(value.type)
        fits = self.fits(value, value.type) and value.constant is not None
        return self.writer.constant(value.type, value.constant if fits else 0)

    def noted(self, value: Value, dtype: str) -> Value:
        """With the dtype that the user's code has given it, if casts are being noted."""
        if self.notes_casts and value.type.kind != "b" and not self.frames[-1].function.own:
            return value.but(type=value.type._replace(cast=dtype))
        return value

    def fits(self, value: Value, type_: Type) -> bool:
        """Whether a constant or a large argument does. If not, the kernel will be refused."""
        if type_.kind == "f":
            size = abs(value.hi)
            fits = size < (_LARGEST_FLOAT32 if type_.bits == 32 else 2**1024) or not size < math.inf
            way_out = "Use math.inf, or np.float64."
        else:
            fits = value.within(*type_.bounds)
            way_out = "Give it, or what it meets, a type that holds it, as np.int64(v) does."
            if value.within(*UINT32.bounds):
                way_out = "Give it, or what it meets, a type that holds it, as np.uint32(v) does."
        if not fits:
            what = "An argument" if value.constant is None else _spelt(value.constant)
            self.misfits.append(f"{what} does not fit {type_}. {way_out}{self.where()}")
        return bool(fits)

    def op(self, code: int, type_: Type, *operands: Value, bounds: Any = None) -> Value:
        id_ = self.writer.pure(code, self.type(type_), *map(self.id, operands))
        return self._result(type_, id_, operands, bounds)

    def extended(self, code: int, type_: Type, *operands: Value) -> Value:
        """An instruction of GLSL's set."""
        ids = self.writer.standard(), code, *map(self.id, operands)
        return self._result(type_, self.writer.pure(Op.EXT_INST, self.type(type_), *ids), operands)

    def part(self, composite: int, index: int, type_: Type, uniform: bool) -> Value:
        id_ = self.writer.pure(Op.COMPOSITE_EXTRACT, self.type(type_), composite, index)
        return Value(type_, id_, uniform)

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        """Between two values of one type."""
        if condition.constant is not None:
            return yes if condition.constant else no
        bounds = (min(yes.lo, no.lo), max(yes.hi, no.hi)) if yes.type.integer else None
        return self.op(Op.SELECT, yes.type, condition, yes, no, bounds=bounds)

    def both(self, a: Value, b: Value) -> Value:
        return b if a is TRUE else a if b is TRUE else self.op(Op.LOGICAL_AND, BOOL, a, b)

    def negation(self, condition: Value) -> Value:
        if condition.constant is not None:
            return FALSE if condition.constant else TRUE
        result = self.op(Op.LOGICAL_NOT, PYTHON_BOOL, condition)
        result.implies = condition.implies and condition.implies[::-1]
        return result

    def words(self, value: Value) -> list[Value]:
        """Its bits, low word first."""
        if value.words is not None:
            return [Value(UINT32, each, True) for each in value.words]
        if value.type.kind == "b":
            return [self.select(value, known(INT32, 1), known(INT32, 0))]
        if value.type.bits == 32:
            return [value if value.type.integer else self.op(Op.BITCAST, UINT32, value)]
        pair = self.writer.pure(Op.BITCAST, self._pair(), self.id(value))
        return [self.part(pair, index, UINT32, value.uniform) for index in range(2)]

    def from_words(self, words: Sequence[Value], type_: Type) -> Value:
        if type_.bits == 32:
            return self.op(Op.BITCAST, FLOAT32, words[0]).but(type=type_)
        pair = self.writer.pure(Op.COMPOSITE_CONSTRUCT, self._pair(), *map(self.id, words))
        return self._result(type_, self.writer.pure(Op.BITCAST, self.type(type_), pair), words)

    def check(self, ok: Value, what: str | Describe, detail: Value | None = None) -> None:
        """Fail the job unless `ok`. `what` is a sentence, or makes one from the report's words."""
        if not self.checked or ok.constant:
            return
        key = "checked", self.id(ok)
        if key in self.writer.known:
            return
        self.writer.known[key] = 0
        where, thread = self.where(), self.describe

        def describe(words: Sequence[int]) -> str:
            return (
                f"{what if isinstance(what, str) else what(words)}{where}\n{thread(words)}".rstrip()
            )

        details = [] if detail is None else map(self.id, self.words(detail))
        self.reports.check(key[1], describe, *details)
        if ok.uniform:
            self.agree(key[1])

    def agree(self, ok: int) -> None:
        """Tell the innermost loop of a check that went alike for all the threads in it."""
        w = self.writer
        for region in reversed(self.regions):
            if region.divergent:
                return
            if region.agreed:
                before = w.emit(Op.LOAD, w.type(BOOL), region.agreed)
                w.do(Op.STORE, region.agreed, w.emit(Op.LOGICAL_AND, w.type(BOOL), before, ok))
                return

    def _pair(self) -> int:
        return self.writer.declare(Op.TYPE_VECTOR, self.type(UINT32), 2)

    def _result(
        self, type_: Type, id_: int, operands: Sequence[Value], bounds: Any = None
    ) -> Value:
        result = Value(type_, id_, all([each.uniform for each in operands]))  # noqa: C419
        if bounds is not None:
            result.lo, result.hi = bounds
            result.sure = all([each.sure for each in operands])  # noqa: C419
        return result


def as_number(thing: object, role: str = "This") -> Value:
    if isinstance(thing, Value):
        return thing
    if hasattr(thing, "storage"):
        raise Refusal(
            f"{role} needs a number, but has a whole array. A kernel works on elements: index it "
            "with one integer for each axis, as x[i, j], or x[()] if it has none."
        )
    hint = ""
    if type(thing) is tuple:
        hint = " If that is lang.index(), unpack it, or give threads= an int."
    raise Refusal(f"{role} needs a number, but has {kind_of(thing)}.{hint}")


def kind_of(thing: object) -> str:
    """For a message."""
    if isinstance(thing, Value):
        return f"a number of type {thing.type}"
    if hasattr(thing, "storage"):
        return "an array"
    if type(thing) is tuple:
        return f"a tuple of {len(thing)}"
    return "None" if thing is None else f"a {type(thing).__name__.lower()}"


def signed(words: Sequence[int], type_: Type) -> int:
    """The integer whose words a report starts with."""
    value = words[0] | words[1] << 32 if type_.bits == 64 else words[0]
    return value - (1 << type_.bits) if value > type_.bounds[1] else value


def _spelt(number: float) -> str:
    huge = isinstance(number, int) and number.bit_length() > 128
    return "A huge integer" if huge else f"The number {number}"

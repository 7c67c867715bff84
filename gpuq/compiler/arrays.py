"""Arrays in a kernel: where an element is, and how to load, store and update it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuq.compiler import conversions
from gpuq.compiler.builder import TRUE, Builder, Value, known, signed
from gpuq.compiler.conversions import cast, decode, encode, wrapped
from gpuq.compiler.types import BOOL, INT, INT32, UINT32, Refusal, Type, type_of
from gpuq.kernel.opcodes import Capability, Glsl, Op, Scope, StorageClass

Space = Literal["buffer", "shared", "local"]
# For each axis, the member of the thread's index that indexes it, if one does.
Pattern = tuple[tuple[str, int] | None, ...]

_CLASSES = {
    "buffer": StorageClass.STORAGE_BUFFER,
    "shared": StorageClass.WORKGROUP,
    "local": StorageClass.FUNCTION,
}
_NARROW = {
    8: ("storageBuffer8BitAccess", Capability.STORAGE_8),
    16: ("storageBuffer16BitAccess", Capability.STORAGE_16),
}


class Usage:
    """What the whole kernel does to an array. It outlasts a translation that guessed it wrong."""

    def __init__(self) -> None:
        self.raw = False  # whether it is declared as words, as compare-and-exchange needs
        # Of its updates, and of all its accesses. None is an element that may be another thread's.
        self.updates: set[Pattern | None] = set()
        self.accesses: set[Pattern | None] = set()

    @property
    def contended(self) -> bool:
        return None in self.updates or len(self.updates) > 1


class Storage:
    """An argument's memory, or that of a shared or a local array.

    It is an array of `unit`. A narrow type in a buffer has units of its own size if the device
    allows, and else is `packed` into words. Elsewhere each element has a whole word.
    """

    variable: int

    def __init__(
        self,
        b: Builder,
        name: str,
        dtype: np.dtype[Any],
        space: Space,
        shape: Sequence[Value],
        usage: Usage,
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.space = space
        self.shape = tuple(shape)
        self.usage = usage
        self.offset = known(INT32, 0)
        self.strides: Sequence[Value] | None = None  # in elements, unless it is contiguous
        self.context = 0  # where a report has its shape
        self.raw = usage.raw
        self.updated_plainly = self.read = self.written = False
        bits = 8 * dtype.itemsize
        self.narrow = bits < 32
        self.type = type_of(dtype)
        if not self.narrow and self.type.integer:
            self.type = self.type._replace(loaded="wide")
        feature, capability = _NARROW.get(bits, ("", 0))
        own_size = space == "buffer" and feature in b.target.features and not self.raw
        self.packed = self.narrow and space == "buffer" and not own_size
        if own_size:
            b.writer.capabilities.add(capability)
            b.writer.extensions.update(["SPV_KHR_8bit_storage"] * (bits == 8))
        whole = Type("u", bits if own_size else max(bits, 32))
        self.unit = whole if self.narrow or self.raw or dtype.kind != "f" else self.type

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else f"a {self.space} array"

    @property
    def misjudged(self) -> bool:
        return self.raw != self.usage.raw or (self.updated_plainly and self.usage.contended)


class Array(NamedTuple):
    """An array, a row of one, or with an index for every axis, an element."""

    storage: Storage
    indices: tuple[Value, ...] = ()
    ok: Value = TRUE

    @property
    def shape(self) -> tuple[Value, ...]:
        return self.storage.shape[len(self.indices) :]

    @property
    def pattern(self) -> Pattern:
        return tuple([each.axis for each in self.indices])


def index(b: Builder, array: Array, keys: Sequence[Value]) -> Array:
    storage = array.storage
    if len(keys) > len(array.shape):
        raise Refusal(
            f"There are {len(storage.shape)} axes in {storage}, but it is given "
            f"{len(array.indices) + len(keys)} indices. Pass an array of that rank, or use fewer."
        )
    indices, ok = list(array.indices), array.ok
    for key in keys:
        axis = len(indices)

        def place(words: Sequence[int], axis: int = axis) -> str:
            lengths = enumerate(storage.shape, storage.context)
            shape = tuple([words[at] if n.constant is None else n.constant for at, n in lengths])
            return f"axis {axis} of {storage}, whose shape is {shape}"

        position, inside = locate(b, key, storage.shape[axis], place)
        indices.append(position)
        ok = b.both(ok, inside)
    return Array(storage, tuple(indices), ok)


def locate(
    b: Builder, key: Value, length: Value, place: Callable[[Sequence[int]], str]
) -> tuple[Value, Value]:
    """The position that an index stands for, and whether that is known or checked to exist."""
    if not key.type.integer:
        way_out = "Use int(v)." if key.type.kind == "b" else "Use // in place of /, or int(v)."
        raise Refusal(f"An index must be an integer, but is a {key.type}. {way_out}")
    if key.type.weak:
        key = conversions.convert(b, key, INT32)
    type_, position, length = key.type, key, wrapped(b, length, key.type)
    if (
        key.constant is not None
        and length.constant is not None
        and -length.constant <= key.constant < 0
    ):
        position = known(type_, key.constant + length.constant)
    elif key.lo < 0:
        position = b.op(Op.I_ADD, type_, key, length)
        if key.hi >= 0:
            position = b.select(b.op(Op.S_LESS, BOOL, key, known(type_, 0)), position, key)
    inside = TRUE
    if b.checked and not position.within(0, length.lo - 1):
        inside = b.op(Op.U_LESS, BOOL, position, length)
        b.check(inside, lambda w: f"Index {signed(w, type_)} is out of range for {place(w)}.", key)
    return wrapped(b, position, INT32), inside


def load(b: Builder, element: Array) -> Value:
    storage = element.storage
    storage.read = True
    pointer, shift = pointer_to(b, element, writes=False)
    uniform = storage.space != "local" and all([each.uniform for each in element.indices])  # noqa: C419
    unit = Value(storage.unit, b.writer.emit(Op.LOAD, b.type(storage.unit), pointer), uniform)
    value = unpack(b, storage, unit, shift)
    return b.noted(value, storage.dtype.name) if storage.space == "local" else value


def store(b: Builder, element: Array, value: Value) -> None:
    storage = element.storage
    pointer, shift = pointer_to(b, element, writes=True)
    unit = pack(b, storage, value)
    if shift is None:
        if storage.unit.bits < 32:
            unit = b.op(Op.U_CONVERT, storage.unit, unit)
        b.writer.do(Op.STORE, pointer, b.id(unit))
        return
    # Other threads may be storing to the rest of the word.
    atomic(b, Op.ATOMIC_AND, storage, pointer, b.op(Op.NOT, UINT32, mask(b, storage, shift)))
    atomic(b, Op.ATOMIC_OR, storage, pointer, b.op(Op.SHIFT_LEFT, UINT32, unit, shift))


def pointer_to(b: Builder, element: Array, *, writes: bool) -> tuple[int, Value | None]:
    """The unit that has the element, and if that is packed, how many bits up."""
    storage, w = element.storage, b.writer
    storage.written |= writes
    storage.usage.accesses.add(element.pattern)
    flat, *rest = element.indices or [known(INT32, 0)]
    if storage.strides is None:
        for position, length in zip(rest, storage.shape[1:], strict=True):
            flat = b.op(Op.I_ADD, INT32, b.op(Op.I_MUL, INT32, flat, length), position)
    else:
        pairs = zip(element.indices, storage.strides, strict=True)
        terms = [
            at if step.constant == 1 else b.op(Op.I_MUL, INT32, at, step) for at, step in pairs
        ]
        flat = reduce(partial(b.op, Op.I_ADD, INT32), terms)
    path, shift = [], None
    if storage.space == "buffer":
        if writes:  # robust access would let it reach the bytes just outside a view
            flat = b.select(element.ok, flat, known(INT32, 0))
        flat, path = b.op(Op.I_ADD, INT32, flat, storage.offset), [w.word(0)]
    else:
        pairs = zip(element.indices, storage.shape, strict=True)
        if not all([at.sure and at.within(0, length.lo - 1) for at, length in pairs]):  # noqa: C419
            # Nothing else confines these, and an overrun can lose the device.
            size = math.prod([each.lo for each in storage.shape])
            flat = b.extended(Glsl.U_MIN, UINT32, flat, known(UINT32, size - 1))
    if storage.packed:
        byte = b.op(Op.I_MUL, UINT32, flat, known(UINT32, storage.dtype.itemsize))
        flat = b.op(Op.SHIFT_RIGHT_LOGICAL, UINT32, byte, known(UINT32, 2))
        byte = b.op(Op.BITWISE_AND, UINT32, byte, known(UINT32, 3))
        shift = b.op(Op.SHIFT_LEFT, UINT32, byte, known(UINT32, 3))
    pointer = w.pointer(_CLASSES[storage.space], b.type(storage.unit))
    return w.emit(Op.ACCESS_CHAIN, pointer, storage.variable, *path, b.id(flat)), shift


def mask(b: Builder, storage: Storage, shift: Value) -> Value:
    return b.op(Op.SHIFT_LEFT, UINT32, known(UINT32, 256**storage.dtype.itemsize - 1), shift)


def pack(b: Builder, storage: Storage, value: Value) -> Value:
    """As the array holds it, in 32 bits at least."""
    if b.notes_nan and storage.space == "buffer" and storage.type.kind == value.type.kind == "f":
        b.reports.note_nan(b.id(b.op(Op.IS_NAN, BOOL, value)))
    if storage.narrow:
        return encode(b, value, storage.dtype)
    value = cast(b, value, storage.dtype)
    return b.op(Op.BITCAST, storage.unit, value) if storage.raw else value


def unpack(b: Builder, storage: Storage, unit: Value, shift: Value | None) -> Value:
    if shift is not None:
        unit = b.op(Op.BITWISE_AND, UINT32, unit, mask(b, storage, shift))
        unit = b.op(Op.SHIFT_RIGHT_LOGICAL, UINT32, unit, shift)
    elif storage.unit.bits < 32:
        unit = b.op(Op.U_CONVERT, UINT32, unit)
    if storage.narrow:
        return decode(b, unit, storage.dtype)
    if storage.raw:
        return b.op(Op.BITCAST, storage.type, unit)
    return Value(storage.type, unit.id, unit.uniform)


def atomic(b: Builder, code: int, storage: Storage, pointer: int, *operands: Value) -> Value:
    """It orders nothing else: barriers do."""
    w = b.writer
    if storage.unit.bits == 64 and storage.unit.kind != "f":
        w.capabilities.add(Capability.INT64_ATOMICS)
    scope = w.word(Scope.DEVICE if storage.space == "buffer" else Scope.WORKGROUP)
    relaxed = [w.word(0)] * (2 if code == Op.ATOMIC_COMPARE_EXCHANGE else 1)
    ids = map(b.id, operands)
    return Value(
        storage.unit, w.emit(code, b.type(storage.unit), pointer, scope, *relaxed, *ids), False
    )


def pick(b: Builder, items: Sequence[Any], key: Value) -> Any:
    """A member of a tuple, by an index that is not a constant."""
    if not items:
        raise Refusal("This indexes an empty tuple.")
    position, _ = locate(b, key, known(INT, len(items)), lambda _: f"a tuple of {len(items)}")
    last = known(UINT32, len(items) - 1)
    return _pick(b, items, b.extended(Glsl.U_MIN, UINT32, position, last))


def _pick(b: Builder, items: Sequence[Any], position: Value) -> Any:
    if all(isinstance(each, tuple) and not isinstance(each, Array) for each in items):
        with contextlib.suppress(ValueError):
            return tuple([_pick(b, column, position) for column in list(zip(*items, strict=True))])
    if not all(isinstance(each, Value) for each in items):
        raise Refusal(
            "Only a tuple of numbers, or of equally long tuples of them, can be indexed by a "
            "variable or looped over. Use a constant index, or write out the cases."
        )
    first, *rest = values = conversions.together(b, *items)
    if len(values) <= 8 or any(each.constant is None for each in values):
        for number, value in enumerate(rest, 1):
            first = b.select(b.op(Op.I_EQUAL, BOOL, position, known(UINT32, number)), value, first)
        return first
    w, element = b.writer, b.type(first.type)
    kind = w.array(element, len(values))
    table = w.variable(kind)
    w.do(Op.STORE, table, w.literal(Op.CONSTANT_COMPOSITE, kind, *map(b.id, values)))
    pointer = w.emit(Op.ACCESS_CHAIN, w.pointer(StorageClass.FUNCTION, element), table, position.id)
    result = Value(first.type, w.emit(Op.LOAD, element, pointer), position.uniform)
    if first.type.integer:
        result.lo, result.hi = min(each.lo for each in values), max(each.hi for each in values)
    return result

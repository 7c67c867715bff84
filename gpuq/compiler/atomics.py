"""Updates of an element that other threads may be updating too."""

from __future__ import annotations

from collections.abc import Callable

from gpuq.compiler import arrays
from gpuq.compiler.arithmetic import binary, extreme, negative
from gpuq.compiler.arrays import Array, Storage
from gpuq.compiler.builder import Builder, Value, known
from gpuq.compiler.conversions import cast, convert
from gpuq.compiler.types import BOOL, UINT32, promote
from gpuq.kernel.opcodes import Capability, Op

_INTEGER = {
    "+": (Op.ATOMIC_I_ADD,) * 2,
    "-": (Op.ATOMIC_I_SUB,) * 2,
    "&": (Op.ATOMIC_AND,) * 2,
    "|": (Op.ATOMIC_OR,) * 2,
    "^": (Op.ATOMIC_XOR,) * 2,
    "min": (Op.ATOMIC_S_MIN, Op.ATOMIC_U_MIN),
    "max": (Op.ATOMIC_S_MAX, Op.ATOMIC_U_MAX),
}


def is_contended(element: Array, rank: int, aliased: bool) -> bool:
    """Note an update of it. Returns whether it must be atomic.

    It need not be if every update of the array has the thread's whole index on the same axes.
    """
    storage, pattern = element.storage, element.pattern
    if storage.space == "local":
        return False
    kinds = ("index", "local") if storage.space == "shared" else () if aliased else ("index",)
    own = any(all((kind, axis) in pattern for axis in range(rank)) for kind in kinds)
    storage.usage.updates.add(pattern if own else None)
    storage.updated_plainly |= not storage.usage.contended
    return storage.usage.contended


def update(b: Builder, element: Array, operation: str, value: Value) -> Value:
    """`operation` is an operator's symbol, "min", "max" or "exchange". Gives the old value."""
    storage = element.storage
    if storage.space != "local" and not storage.narrow and not storage.raw:
        old = _native(b, element, operation, value)
        if old is not None:
            return arrays.unpack(b, storage, old, None)

    def changed(old: Value) -> Value:
        if operation in ("min", "max"):
            return extreme(b, "<" if operation == "min" else ">", old, value)
        return value if operation == "exchange" else binary(b, operation, old, value)

    return _retried(b, element, lambda old, _: arrays.pack(b, storage, changed(old)))


def compare_exchange(b: Builder, element: Array, expected: Value, new: Value) -> Value:
    storage = element.storage
    expected, new = arrays.pack(b, storage, expected), arrays.pack(b, storage, new)
    if storage.space != "local" and storage.unit.integer and not storage.narrow:
        pointer, _ = arrays.pointer_to(b, element, writes=True)
        old = arrays.atomic(b, Op.ATOMIC_COMPARE_EXCHANGE, storage, pointer, new, expected)
        return arrays.unpack(b, storage, old, None)

    def choose(_: Value, held: Value) -> Value:
        same = b.op(Op.I_EQUAL, BOOL, _bits(b, held), _bits(b, expected))
        return b.select(same, new.but(type=held.type), held)

    return _retried(b, element, choose)


def _native(b: Builder, element: Array, operation: str, value: Value) -> Value | None:
    storage = element.storage
    type_ = storage.type
    if operation == "exchange" and type_.integer:
        code, value = Op.ATOMIC_EXCHANGE, cast(b, value, storage.dtype)
    elif operation == "exchange" or promote(type_, value.type).plain != type_.plain:
        return None
    elif type_.integer and operation in _INTEGER:
        code, value = _INTEGER[operation][type_.kind == "u"], convert(b, value, type_)
    elif operation in ("+", "-") and _adds_floats(b, storage):
        code, value = Op.ATOMIC_F_ADD, arrays.pack(b, storage, value)
        value = value if operation == "+" else negative(b, value)
        capabilities = {32: Capability.ATOMIC_FLOAT32_ADD, 64: Capability.ATOMIC_FLOAT64_ADD}
        b.writer.capabilities.add(capabilities[type_.bits])
        b.writer.extensions.add("SPV_EXT_shader_atomic_float_add")
    else:
        return None
    return arrays.atomic(b, code, storage, arrays.pointer_to(b, element, writes=True)[0], value)


def _adds_floats(b: Builder, storage: Storage) -> bool:
    return f"shader{storage.space.title()}Float{storage.type.bits}AtomicAdd" in b.target.features


def _bits(b: Builder, value: Value) -> Value:
    return (
        b.op(Op.BITCAST, value.type._replace(kind="u"), value) if value.type.kind == "f" else value
    )


def _retried(b: Builder, element: Array, changed: Callable[[Value, Value], Value]) -> Value:
    """Compare and exchange until nobody has come between. Gives the old value.

    `changed` is given that as a number and as the array holds it, and gives the latter.
    """
    storage, w = element.storage, b.writer
    pointer, shift = arrays.pointer_to(b, element, writes=True)
    unit = b.type(storage.unit)
    if storage.space == "local":
        held = Value(storage.unit, w.emit(Op.LOAD, unit, pointer), False)
        old = arrays.unpack(b, storage, held, None)
        w.do(Op.STORE, pointer, b.id(changed(old, held)))
        return old
    if storage.unit.kind == "f" or storage.unit.bits < 32:
        storage.usage.raw = True  # and so it will be translated again
        return Value(storage.type, b.id(known(storage.type, 0)), False)
    latest = w.variable(unit)
    w.do(Op.STORE, latest, arrays.atomic(b, Op.ATOMIC_LOAD, storage, pointer).id)
    header, body, again, done = [w.new_id() for _ in range(4)]
    w.do(Op.BRANCH, header)
    w.start(header)
    w.do(Op.LOOP_MERGE, done, again, 0)
    w.do(Op.BRANCH, body)
    w.start(body)
    whole = Value(storage.unit, w.emit(Op.LOAD, unit, latest), False)
    old = arrays.unpack(b, storage, whole, shift)
    if shift is None:
        new = changed(old, whole)
    else:
        held = b.op(Op.BITWISE_AND, UINT32, whole, arrays.mask(b, storage, shift))
        new = changed(old, b.op(Op.SHIFT_RIGHT_LOGICAL, UINT32, held, shift))
        others = b.op(Op.BITWISE_XOR, UINT32, whole, held)
        new = b.op(Op.BITWISE_OR, UINT32, others, b.op(Op.SHIFT_LEFT, UINT32, new, shift))
    found = arrays.atomic(b, Op.ATOMIC_COMPARE_EXCHANGE, storage, pointer, new, whole)
    w.do(Op.STORE, latest, found.id)
    # Out of range, robust access may drop the write and give zero for ever, or any other value.
    lost = b.both(b.op(Op.I_NOT_EQUAL, BOOL, found, whole), element.ok)
    w.do(Op.BRANCH, again)
    w.start(again)
    w.do(Op.BRANCH_CONDITIONAL, lost.id, header, done)
    w.start(done)
    return old

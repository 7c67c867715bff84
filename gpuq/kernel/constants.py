"""The values of a module's constants, once specialized.

Array lengths and the workgroup size may be expressions in specialization constants. A value that
cannot be worked out is absent, and so is all that depends on it.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.kernel.layout import scalar_dtype
from gpuq.kernel.opcodes import Decoration, Op
from gpuq.kernel.packing import Misfit, pack_scalar
from gpuq.kernel.signature import Constant
from gpuq.kernel.spirv import Damaged, Declarations

SPECIALIZABLE = (Op.SPEC_CONSTANT, Op.SPEC_CONSTANT_TRUE, Op.SPEC_CONSTANT_FALSE)

Values = dict[int, Any]
"""By id: a bool, int or float, or a tuple of values for a composite."""


def _quotient(a: int, b: int) -> int:
    """Division that rounds towards zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# By opcode: whether integer operands are read as signed, and the operation.
_OPERATIONS: dict[int, tuple[bool, Callable[..., int]]] = {
    113: (False, int),  # UConvert
    114: (True, int),  # SConvert
    126: (True, operator.neg),
    128: (False, operator.add),
    130: (False, operator.sub),
    132: (False, operator.mul),
    134: (False, operator.floordiv),
    135: (True, _quotient),
    137: (False, operator.mod),
    138: (True, lambda a, b: a - b * _quotient(a, b)),  # SRem has the sign of a
    139: (True, operator.mod),  # SMod has the sign of b, as in Python
    164: (False, operator.eq),
    165: (False, operator.ne),
    166: (False, operator.or_),
    167: (False, operator.and_),
    168: (False, operator.not_),
    169: (False, lambda condition, a, b: a if condition else b),
    170: (False, operator.eq),
    171: (False, operator.ne),
    172: (False, operator.gt),
    173: (True, operator.gt),
    174: (False, operator.ge),
    175: (True, operator.ge),
    176: (False, operator.lt),
    177: (True, operator.lt),
    178: (False, operator.le),
    179: (True, operator.le),
    194: (False, operator.rshift),
    195: (True, operator.rshift),
    196: (False, lambda a, b: a << min(b, 64)),
    197: (False, operator.or_),
    198: (False, operator.xor),
    199: (False, operator.and_),
    200: (False, operator.invert),
}


def declared(module: Declarations, specialization: Mapping[int, bytes]) -> list[Constant]:
    """The specialization constants in order of id, the named ones first within an id.

    An unnamed constant that shares its id with another is left out: that is how a compiler
    writes `local_size_x_id`.
    """
    found = []
    for id_, (op, operands) in module.globals.items():
        spec_id = module.decorations[id_].get(Decoration.SPEC_ID) if op in SPECIALIZABLE else None
        if spec_id is not None:
            dtype = _dtype(module, operands[0])
            default = _literal(op, operands, dtype)
            found.append((spec_id, module.names.get(id_, ""), dtype, default))
    found.sort(key=lambda constant: (constant[0], not constant[1]))

    constants: list[Constant] = []
    for spec_id, name, dtype, default in found:
        value = default
        if constants and constants[-1].id == spec_id:
            if _width(dtype) != _width(constants[-1].dtype):
                raise Damaged(f"constants of different sizes share the id {spec_id}")
            if not name:
                continue
        if spec_id in specialization:
            value = _unpack(specialization[spec_id], dtype)
        constants.append(Constant(name, spec_id, dtype, default, value))
    return constants


def shared_defaults(module: Declarations) -> dict[int, bytes]:
    """Values that make constants with one id agree: each would otherwise keep its own default."""
    defaults: dict[int, list[tuple[bool, bytes]]] = {}
    for id_, (op, operands) in module.globals.items():
        if op in SPECIALIZABLE and Decoration.SPEC_ID in module.decorations[id_]:
            packed = _literal_bytes(op, operands, _dtype(module, operands[0]))
            spec_id = module.decorations[id_][Decoration.SPEC_ID]
            defaults.setdefault(spec_id, []).append((not module.names.get(id_), packed))
    return {
        spec_id: min(rivals, key=lambda rival: rival[0])[1]
        for spec_id, rivals in defaults.items()
        if len({packed for _, packed in rivals}) > 1
    }


def choose(kernel: str, constants: list[Constant], given: Mapping[Any, object]) -> dict[int, bytes]:
    """Pack the user's values, keyed by name or id."""
    if not isinstance(given, Mapping):
        raise ArgumentError(f"{kernel}: constants must be a dict by name or id, not {given!r}.")
    by_key: dict[object, Constant] = {c.id: c for c in reversed(constants)}
    by_key.update({c.name: c for c in constants if c.name})
    chosen: dict[int, bytes] = {}
    for key, value in given.items():
        constant = by_key.get(key)
        if constant is None:
            known = ", ".join(f"{c.name or 'unnamed'} (id {c.id})" for c in constants) or "none"
            raise ArgumentError(f"{kernel}: there is no constant {key!r}. It has: {known}.")
        try:
            packed = pack_scalar(constant.dtype, value)
        except Misfit as misfit:
            raise ArgumentError(f"{kernel}: constant {key!r}{misfit}") from None
        if chosen.setdefault(constant.id, packed) != packed:
            raise ArgumentError(f"{kernel}: constant id {constant.id} is given two values.")
    return chosen


def evaluate(module: Declarations, specialization: Mapping[int, bytes]) -> Values:
    """Every constant that has a value. Definitions precede uses, so one pass is enough."""
    values: Values = {}
    for id_, (op, operands) in module.globals.items():
        if op in (Op.CONSTANT, Op.CONSTANT_TRUE, Op.CONSTANT_FALSE) or op in SPECIALIZABLE:
            dtype = _dtype(module, operands[0])
            spec_id = module.decorations[id_].get(Decoration.SPEC_ID)
            if spec_id is not None and spec_id in specialization:
                values[id_] = _unpack(specialization[spec_id], dtype)
            else:
                values[id_] = _literal(op, operands, dtype)
        elif op == Op.CONSTANT_NULL and scalar_dtype(module, operands[0]) is not None:
            values[id_] = 0
        elif op in (Op.CONSTANT_COMPOSITE, Op.SPEC_CONSTANT_COMPOSITE):
            if all(part in values for part in operands[2:]):
                values[id_] = tuple(values[part] for part in operands[2:])
        elif op == Op.SPEC_CONSTANT_OP:
            if operands[2] in _OPERATIONS and not module.globals.keys() >= {*operands[3:]}:
                # glslang writes this for `a || b` in an array's length.
                raise Damaged(f"constant %{id_} is computed from something that is not a constant")
            try:
                values[id_] = _operate(module, values, operands[0], operands[2], operands[3:])
            except (LookupError, ZeroDivisionError, TypeError, ValueError):
                continue  # An unknown operation or operand, or a result that is undefined.
    return values


def _operate(module: Declarations, values: Values, type_id: int, op: int, ids: list[int]) -> Any:
    if op == Op.COMPOSITE_EXTRACT:
        value = values[ids[0]]
        for index in ids[1:]:
            value = value[index]
        return value
    if op == Op.VECTOR_SHUFFLE:
        both = values[ids[0]] + values[ids[1]]
        return tuple(both[index] for index in ids[2:])

    signed, operation = _OPERATIONS[op]
    result = _component(module, type_id)
    dtypes = [_component(module, module.globals[id_][1][0]) for id_ in ids]

    def apply(*scalars: int) -> int:
        answer = operation(*(_wrap(s, t, signed) for s, t in zip(scalars, dtypes, strict=True)))
        return _wrap(answer, result, result.kind == "i")

    arguments = [values[id_] for id_ in ids]
    if module.globals[type_id][0] != Op.TYPE_VECTOR:
        return apply(*arguments)
    count = len(arguments[-1])
    columns = [a if isinstance(a, tuple) else (a,) * count for a in arguments]
    return tuple(apply(*scalars) for scalars in zip(*columns, strict=True))


def _wrap(value: int, dtype: np.dtype[Any], signed: bool) -> int:
    if dtype.kind not in "iu":
        return value
    span = 1 << 8 * dtype.itemsize
    value = operator.index(value) % span
    return value - span if signed and value >= span // 2 else value


def _component(module: Declarations, type_id: int) -> np.dtype[Any]:
    op, operands = module.globals[type_id]
    dtype = scalar_dtype(module, operands[1] if op == Op.TYPE_VECTOR else type_id)
    if dtype is None:
        raise LookupError(type_id)
    return dtype


def _dtype(module: Declarations, type_id: int) -> np.dtype[Any]:
    dtype = scalar_dtype(module, type_id)
    if dtype is None:
        raise Damaged(f"a scalar constant has the type %{type_id}, which is not a scalar")
    return dtype


def _width(dtype: np.dtype[Any]) -> int:
    return 4 if dtype.kind == "b" else dtype.itemsize  # A VkBool32.


def _literal_bytes(op: int, operands: list[int], dtype: np.dtype[Any]) -> bytes:
    words = operands[2:] or [op in (Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_TRUE)]
    if len(words) != (_width(dtype) + 3) // 4:
        raise Damaged(f"constant %{operands[1]} does not have the size of its type")
    return struct.pack(f"<{len(words)}I", *words)[: _width(dtype)]


def _literal(op: int, operands: list[int], dtype: np.dtype[Any]) -> Any:
    return _unpack(_literal_bytes(op, operands, dtype), dtype)


def _unpack(packed: bytes, dtype: np.dtype[Any]) -> Any:
    return any(packed) if dtype.kind == "b" else np.frombuffer(packed, dtype).item(0)

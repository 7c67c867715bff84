"""The features that a kernel's atomics need.

One capability stands for an operation in buffers, shared memory and images alike, but a device
offers each apart: adding floats in shared memory, say, and not in buffers.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuq.kernel.access import reachable
from gpuq.kernel.opcodes import Op, StorageClass
from gpuq.kernel.spirv import Module

_STORE = 228  # the only one with no result, so that its pointer comes first
# By opcode, how the name of the feature ends. AtomicFMin, FMax and FAdd have their own.
_OPERATIONS = {
    **dict.fromkeys(range(227, 243), "Atomics"),
    **dict.fromkeys((5614, 5615), "AtomicMinMax"),
    6035: "AtomicAdd",
}
_PLACES = {
    **dict.fromkeys(
        (StorageClass.UNIFORM, StorageClass.STORAGE_BUFFER, StorageClass.PHYSICAL), "Buffer"
    ),
    StorageClass.WORKGROUP: "Shared",
    StorageClass.IMAGE: "Image",
}
_NUMBERS = {Op.TYPE_INT: "Int", Op.TYPE_FLOAT: "Float"}


class Atomic(NamedTuple):
    """An operation on some kind of number in some storage class, all in SPIR-V's codes."""

    op: int
    storage: int
    number: int
    bits: int

    @property
    def feature(self) -> str:
        place, number = _PLACES[self.storage], _NUMBERS[self.number]
        return f"shader{place}{number}{self.bits}{_OPERATIONS[self.op]}"


def optional_atomics(module: Module, entry: int) -> set[Atomic]:
    """Those that `entry` may run, less the ones on 32-bit integers, which every device has."""
    code = [each for function in reachable(module, entry) for each in module.functions[function]]
    used = [(op, ids[0 if op == _STORE else 2]) for op, ids in code if op in _OPERATIONS]
    if not used:
        return set()
    types = {id_: ids for id_, (op, ids) in module.globals.items() if op == Op.TYPE_POINTER}
    pointers = {
        ids[1]: types[ids[0]]
        for op, ids in [*module.globals.values(), *code]
        if ids[1:] and ids[0] in types and op != Op.TYPE_POINTER
    }
    found = set()
    for op, pointer in used:
        _, storage, pointee = pointers.get(pointer, (0, 0, 0))[:3]
        number, operands = module.globals.get(pointee, (0, []))
        if storage in _PLACES and number in _NUMBERS and (number, operands[1]) != (Op.TYPE_INT, 32):
            found.add(Atomic(op, storage, number, operands[1]))
    return found

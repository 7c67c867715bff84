"""What a kernel asks of a device that its capabilities and extensions do not show."""

from __future__ import annotations

from gpuq.kernel.constants import Values
from gpuq.kernel.layout import scalar_dtype
from gpuq.kernel.opcodes import Op, StorageClass
from gpuq.kernel.signature import MatrixType
from gpuq.kernel.spirv import Declarations
from gpuq.kernel.workgroup import Workgroup

_MATRIX_USES = {0: "a", 1: "b", 2: "accumulator"}


def features(module: Declarations, function: int) -> frozenset[str]:
    found = {"maintenance4"} if Workgroup(module, function).by_ids else set()
    for op, operands in module.globals.values():
        if op in (Op.VARIABLE, Op.UNTYPED_VARIABLE) and operands[2] == StorageClass.WORKGROUP:
            initializer = operands[3:] if op == Op.VARIABLE else operands[4:]
            if initializer:
                found.add("shaderZeroInitializeWorkgroupMemory")
    return frozenset(found)


def matrices(module: Declarations, values: Values) -> tuple[MatrixType, ...]:
    """Given a shape that it does not offer, a driver may compute nonsense and report nothing."""
    found = set()
    for op, operands in module.globals.values():
        if op == Op.TYPE_COOPERATIVE_MATRIX:
            dtype = scalar_dtype(module, operands[1])
            rows, columns, use = map(values.get, operands[3:6])
            if dtype is None or not isinstance(use, int) or use not in _MATRIX_USES:
                continue
            if isinstance(rows, int) and isinstance(columns, int):
                found.add(MatrixType(_MATRIX_USES[use], rows, columns, dtype.name))
    return tuple(sorted(found))

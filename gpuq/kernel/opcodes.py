"""The part of the SPIR-V grammar that reflection uses.

These are plain integers rather than enums, which would be slower both to define and to compare.
"""

from __future__ import annotations

from typing import NamedTuple


class Op:
    SOURCE = 3
    NAME = 5
    MEMBER_NAME = 6
    EXTENSION = 10
    EXT_INST_IMPORT = 11
    EXT_INST = 12
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_MATRIX = 24
    TYPE_IMAGE = 25
    TYPE_SAMPLER = 26
    TYPE_SAMPLED_IMAGE = 27
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    CONSTANT_NULL = 46
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    SPEC_CONSTANT_OP = 52
    FUNCTION = 54
    FUNCTION_PARAMETER = 55
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    DECORATE = 71
    MEMBER_DECORATE = 72
    DECORATION_GROUP = 73
    GROUP_DECORATE = 74
    GROUP_MEMBER_DECORATE = 75
    VECTOR_SHUFFLE = 79
    COMPOSITE_EXTRACT = 81
    SELECT = 169
    LABEL = 248
    EXECUTION_MODE_ID = 331
    TYPE_UNTYPED_POINTER = 4417
    UNTYPED_VARIABLE = 4418
    TYPE_COOPERATIVE_MATRIX = 4456
    CONSTANT_REPLICATE = 4461
    SPEC_CONSTANT_REPLICATE = 4462
    TYPE_ACCELERATION_STRUCTURE = 5341
    LOAD_TENSOR = 5367


class Decoration:
    SPEC_ID = 1
    BLOCK = 2
    BUFFER_BLOCK = 3
    ROW_MAJOR = 4
    ARRAY_STRIDE = 6
    MATRIX_STRIDE = 7
    BUILT_IN = 11
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class StorageClass:
    UNIFORM_CONSTANT = 0
    UNIFORM = 2
    WORKGROUP = 4
    PUSH_CONSTANT = 9
    IMAGE = 11
    STORAGE_BUFFER = 12
    PHYSICAL = 5349


class Shape(NamedTuple):
    """Where an instruction keeps its ids. Positions count operands, from 0."""

    result: int | None
    """The id that it defines. If that is operand 1, operand 0 is its type."""
    least: int
    """How many operands it must have."""
    ids: slice
    """The ids that it refers to, its type apart. Optional trailing ones may be left out."""


def _shapes(result: int | None, least: int, ids: slice, *opcodes: int) -> dict[int, Shape]:
    return dict.fromkeys(opcodes, Shape(result, least, ids))


_NONE = slice(0)

SHAPES = {
    # Debug information, modes and annotations.
    **_shapes(None, 0, _NONE, 0, 56, 253, 255, 317),  # Nop, FunctionEnd, Return, ..., NoLine
    **_shapes(None, 1, _NONE, 2, 3, 4, 10, 17, 330),  # Source*, Extension, Capability, ...
    **_shapes(None, 2, _NONE, 14),  # MemoryModel
    **_shapes(None, 3, slice(1, 2), 15),  # EntryPoint
    **_shapes(None, 2, slice(1), 5, 16, 71, 331, 332),  # Name, ExecutionMode*, Decorate*
    **_shapes(None, 3, slice(1), 6, 8, 72),  # MemberName, Line, MemberDecorate
    **_shapes(None, 1, slice(1), 74, 75),  # GroupDecorate, GroupMemberDecorate
    **_shapes(0, 2, _NONE, 7, 11),  # String, ExtInstImport
    # Types.
    **_shapes(0, 1, _NONE, 19, 20, 26, 73, 248),  # Void, Bool, Sampler; DecorationGroup, Label
    **_shapes(0, 3, _NONE, 21),  # Int
    **_shapes(0, 2, _NONE, 22, 4417),  # Float, UntypedPointer
    **_shapes(0, 3, slice(1, 2), 23, 24),  # Vector, Matrix
    **_shapes(0, 8, slice(1, 2), 25),  # Image
    **_shapes(0, 2, slice(1, None), 27, 29, 33),  # SampledImage, RuntimeArray, Function
    **_shapes(0, 3, slice(1, 3), 28),  # Array
    **_shapes(0, 1, slice(1, None), 30, 5341),  # Struct, AccelerationStructure
    **_shapes(0, 3, slice(2, 3), 32),  # Pointer
    **_shapes(0, 6, slice(1, 6), 4456),  # CooperativeMatrix
    # Constants, variables and functions.
    **_shapes(1, 2, _NONE, 1, 41, 42, 46, 48, 49, 55),  # Undef, True, False, Null, Parameter
    **_shapes(1, 3, _NONE, 43, 50, 52),  # Constant, SpecConstant, SpecConstantOp
    **_shapes(1, 2, slice(2, None), 44, 51, 80, 245),  # *Composite, CompositeConstruct, Phi
    **_shapes(1, 3, slice(2, 3), 4461, 4462),  # *ConstantCompositeReplicate
    **_shapes(1, 3, slice(3, None), 59, 4418),  # Variable, UntypedVariable
    **_shapes(1, 4, slice(3, 4), 54),  # Function
    **_shapes(1, 4, slice(4, None), 12),  # ExtInst
    # Memory and images.
    **_shapes(1, 3, slice(2, 3), 61, 68, 81),  # Load, ArrayLength, CompositeExtract
    **_shapes(None, 2, slice(2), 62, 63, 4458, 5360, 5368),  # Store, CopyMemory, matrix stores
    **_shapes(1, 3, slice(2, None), 57, 60, 65, 66, 67, 70, 77, 78, 83, 84, 86, 400),
    **_shapes(1, 4, slice(2, 4), 79, 82),  # VectorShuffle, CompositeInsert
    **_shapes(1, 4, slice(2, 4), *range(87, 99), 4457, 5359, 5367),  # image and matrix reads
    **_shapes(None, 3, slice(3), 99),  # ImageWrite
    **_shapes(1, 3, slice(2, None), *range(100, 108)),  # Image, ImageQuery*
    **_shapes(1, 5, slice(2, None), 227, *range(229, 243), 5614, 5615, 6035),  # Atomic*
    **_shapes(None, 2, slice(None), 224, 225, 228),  # barriers, AtomicStore
    # Conversions, arithmetic, comparisons and bits.
    **_shapes(1, 3, slice(2, None), *range(109, 123), 124, 126, 127, *range(154, 161), 168),
    **_shapes(1, 3, slice(2, None), 200, 204, 205),
    **_shapes(1, 4, slice(2, None), *range(128, 153), *range(161, 168), *range(169, 192)),
    **_shapes(1, 4, slice(2, None), *range(194, 200), 201, 202, 203),
    **_shapes(1, 5, slice(4, None), 342, *range(349, 365)),  # subgroup reductions
    **_shapes(1, 5, slice(2, 5), 4459),  # CooperativeMatrixMulAdd
    # Control flow.
    **_shapes(None, 1, slice(1), 247, 249, 254),  # SelectionMerge, Branch, ReturnValue
    **_shapes(None, 2, slice(2), 246, 251),  # LoopMerge, Switch
    **_shapes(None, 3, slice(3), 250),  # BranchConditional
}

# Branch to Unreachable: all that may end a block in a compute shader.
TERMINATORS = frozenset(range(249, 256))

"""What an entry point does to each global variable, read from its instructions.

Uses are noted on ids, then flow back along the instructions that derive one pointer or image from
another. An id that reaches an instruction with no rule here counts as read and written: `modf`,
atomics and tomorrow's extensions all write with no OpStore.
"""

from __future__ import annotations

from collections import defaultdict

from gpuq.kernel.opcodes import SHAPES, Op, StorageClass
from gpuq.kernel.spirv import Damaged, Module

READ = 1
WRITE = 2
_ALL = READ | WRITE

# The operands that the result points into, or stands for.
_DERIVES = {
    **dict.fromkeys((60, 65, 66, 67, 70), slice(2, 3)),  # ImageTexelPointer, *AccessChain
    **dict.fromkeys((81, 83, 100, 400), slice(2, 3)),  # CompositeExtract, Copy*, Image
    86: slice(2, 4),  # SampledImage
    169: slice(3, 5),  # Select
    245: slice(2, None, 2),  # Phi
}

# The instructions that do less than the worst, with the use of each of their first ids.
_USES = {
    62: (WRITE, _ALL),  # Store: a stored pointer is out of sight from then on
    63: (WRITE, READ),  # CopyMemory
    68: (READ,),  # ArrayLength
    **dict.fromkeys((*range(87, 99), *range(101, 108)), (READ,)),  # image reads and queries
    99: (WRITE,),  # ImageWrite
    227: (READ,),  # AtomicLoad
    228: (WRITE,),  # AtomicStore
    **dict.fromkeys((4457, 5359, 5367), (READ,)),  # CooperativeMatrixLoad*
    **dict.fromkeys((4458, 5360, 5368), (WRITE,)),  # CooperativeMatrixStore*
}

# Arithmetic and comparisons cannot take a pointer; skipping them only saves time.
_ON_VALUES = frozenset(range(126, 206)) - {Op.SELECT} | {Op.LABEL}
# These move or compare a pointer without following it: CompositeConstruct, CompositeInsert,
# ConvertPtrToU, Bitcast, ReturnValue, PtrEqual, PtrNotEqual and PtrDiff.
_CARRIES = frozenset({80, 82, 117, 124, 254, 401, 402, 403, Op.VARIABLE, Op.FUNCTION_CALL})
_POINTERS = (Op.TYPE_POINTER, Op.TYPE_UNTYPED_POINTER)
_NUMBERS = (*range(Op.TYPE_BOOL, Op.TYPE_MATRIX + 1), Op.TYPE_POINTER)
_HANDLES = (Op.TYPE_IMAGE, Op.TYPE_SAMPLER, Op.TYPE_SAMPLED_IMAGE)


def uses(module: Module, entry: int) -> dict[int, int]:
    """READ and WRITE bits by id. A variable is a key if the code so much as mentions it."""
    found: dict[int, int] = defaultdict(int)
    sources: dict[int, list[int]] = defaultdict(list)
    handles = {id_ for id_, (op, _) in module.globals.items() if op in _HANDLES}
    debugging = _debugging(module)
    data = _data_types(module)

    for op, operands in module.globals.values():
        if op == Op.VARIABLE and operands[3:]:
            found[operands[3]] = _ALL  # An initializer may be a pointer to another variable.
    for function in reachable(module, entry):
        for op, operands in module.functions[function]:
            if op in _ON_VALUES:
                continue
            if op == Op.LOAD:
                if operands[0] not in handles:
                    found[operands[2]] |= READ
                if operands[0] not in data:
                    sources[operands[1]].append(operands[2])
            elif op in _DERIVES:
                sources[operands[1]] += operands[_DERIVES[op]]
            elif op in _USES:
                for id_, use in zip(operands[SHAPES[op].ids], _USES[op], strict=False):
                    found[id_] |= use
            elif op == Op.FUNCTION_CALL:
                parameters = _parameters(module, operands[2])
                if len(parameters) != len(operands) - 3:
                    raise Damaged(f"a call of %{operands[2]} has the wrong number of arguments")
                for parameter, argument in zip(parameters, operands[3:], strict=True):
                    sources[parameter].append(argument)
            elif op != Op.EXT_INST or operands[2] not in debugging:
                for id_ in operands[SHAPES[op].ids] if op in SHAPES else operands:
                    found[id_] = _ALL

    # An id gains a bit at most twice, so this is linear even with cycles of OpPhi.
    pending = list(sources)
    while pending:
        derived = pending.pop()
        for source in sources[derived]:
            before = found[source]
            found[source] |= found[derived]
            if found[source] != before and source in sources:
                pending.append(source)
    return dict(found)


def through_addresses(module: Module, entry: int) -> int:
    """READ and WRITE bits for all that the code does through physical pointers.

    Such a pointer may come from any integer, so it is known by its type and not by its source.
    """
    types = {
        id_
        for id_, (op, operands) in module.globals.items()
        if op in _POINTERS and operands[1] == StorageClass.PHYSICAL
    }
    if not types:
        return 0
    code = [each for function in reachable(module, entry) for each in module.functions[function]]
    pointers = {
        ids[1] for _, ids in [*module.globals.values(), *code] if ids[1:] and ids[0] in types
    }
    debugging = _debugging(module)
    found = 0
    for op, operands in code:
        if op in _DERIVES or op in _CARRIES or (op == Op.EXT_INST and operands[2] in debugging):
            continue
        if op in SHAPES:
            ids = operands[SHAPES[op].ids]
        else:
            ids = operands[2:] if operands and operands[0] in types else operands
        rule = {Op.LOAD: (READ,), Op.STORE: (WRITE,)}.get(op) or _USES.get(op) or [_ALL] * len(ids)
        for id_, use in zip(ids, rule, strict=False):
            if id_ in pointers:
                found |= use
    return found


def reachable(module: Module, entry: int) -> list[int]:
    """The functions that `entry` may run, itself included."""
    order, seen = [entry], {entry}
    for function in order:
        for op, operands in module.functions[function]:
            # Some extensions take a function as an operand, as a callback.
            if op == Op.FUNCTION_CALL or op not in SHAPES or op == Op.LOAD_TENSOR:
                for callee in operands[2:3] if op == Op.FUNCTION_CALL else operands:
                    if callee in module.functions and callee not in seen:
                        seen.add(callee)
                        order.append(callee)
    return order


def _debugging(module: Module) -> set[int]:
    """The extended instruction sets that have no effect on what the code does."""
    return {id_ for id_, name in module.imports.items() if name.startswith("NonSemantic.")}


def _data_types(module: Module) -> set[int]:
    """The types whose values, once loaded, give no way back to the variable."""
    data: set[int] = set()
    for id_, (op, operands) in module.globals.items():
        aggregate = op == Op.TYPE_STRUCT and all(part in data for part in operands[1:])
        if op in _NUMBERS or aggregate or (op == Op.TYPE_ARRAY and operands[1] in data):
            data.add(id_)
    return data


def _parameters(module: Module, function: int) -> list[int]:
    parameters = []
    for op, operands in module.functions[function]:
        if op == Op.LABEL:
            break
        if op == Op.FUNCTION_PARAMETER:
            parameters.append(operands[1])
    return parameters

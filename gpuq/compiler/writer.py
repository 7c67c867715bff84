"""Writes a SPIR-V module, in the structured form that every driver is tested on.

Every integer has an unsigned type here. SPIR-V takes the sign from the instruction, so a cast
between two of one size costs nothing.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence

from gpuq.compiler.types import UINT32, Type
from gpuq.kernel.opcodes import Capability, Decoration, Op, StorageClass
from gpuq.kernel.spirv import Instruction

Block = list[Instruction]

_NEEDS = {("f", 64): Capability.FLOAT64, ("u", 64): Capability.INT64, ("i", 64): Capability.INT64}


def text_words(text: str) -> list[int]:
    data = text.encode(errors="replace") + b"\0"
    data += b"\0" * (-len(data) % 4)
    return list(struct.unpack(f"<{len(data) // 4}I", data))


class Writer:
    """`block` is where instructions go. `known` has the results that dominate it, for reuse."""

    def __init__(self, bound: int = 1) -> None:
        self.bound = bound
        self.capabilities: set[int] = set()
        self.extensions: set[str] = set()
        self.imports: Block = []
        self.files: Block = []
        self.names: Block = []
        self.decorations: Block = []
        self.declarations: Block = []
        self.functions: Block = []
        self.declared: dict[Hashable, int] = {}
        self.variables: Block = []  # these four are of the function being written
        self.blocks: list[Block] = []
        self.block: Block = []
        self.known: dict[Hashable, int] = {}

    def new_id(self) -> int:
        self.bound += 1
        return self.bound - 1

    # Declarations

    def declare(self, op: int, *operands: int) -> int:
        """A type, made only once."""
        key = op, *operands
        if key not in self.declared:
            self.declared[key] = self.unique(op, *operands)
        return self.declared[key]

    def unique(self, op: int, *operands: int) -> int:
        """A type that may be decorated."""
        id_ = self.new_id()
        self.declarations.append((op, [id_, *operands]))
        return id_

    def type(self, type_: Type) -> int:
        return self.number("u" if type_.kind == "i" else type_.kind, type_.bits)

    def number(self, kind: str, bits: int) -> int:
        id_ = self.declared.get((kind, bits))
        if id_ is None:
            if (kind, bits) in _NEEDS:
                self.capabilities.add(_NEEDS[kind, bits])
            if kind == "b":
                id_ = self.declare(Op.TYPE_BOOL)
            elif kind == "f":
                id_ = self.declare(Op.TYPE_FLOAT, bits)
            else:
                id_ = self.declare(Op.TYPE_INT, bits, int(kind == "i"))
            self.declared[kind, bits] = id_
        return id_

    def pointer(self, storage: int, pointee: int) -> int:
        return self.declare(Op.TYPE_POINTER, storage, pointee)

    def array(self, element: int, length: int) -> int:
        return self.declare(Op.TYPE_ARRAY, element, self.word(length))

    def literal(self, op: int, type_id: int, *operands: int) -> int:
        key = op, type_id, *operands
        if key not in self.declared:
            self.declared[key] = id_ = self.new_id()
            self.declarations.append((op, [type_id, id_, *operands]))
        return self.declared[key]

    def constant(self, type_: Type, value: float) -> int:
        if type_.kind == "b":
            return self.literal(Op.CONSTANT_TRUE if value else Op.CONSTANT_FALSE, self.type(type_))
        if type_.kind == "f":
            data = struct.pack("<f" if type_.bits == 32 else "<d", value)
            value = int.from_bytes(data, "little")
        words = [int(value) >> shift & 0xFFFFFFFF for shift in range(0, type_.bits, 32)]
        return self.literal(Op.CONSTANT, self.type(type_), *words)

    def word(self, value: int) -> int:
        return self.literal(Op.CONSTANT, self.type(UINT32), value)

    def global_variable(self, storage: int, type_id: int, *initial: int) -> int:
        pointer, id_ = self.pointer(storage, type_id), self.new_id()
        self.declarations.append((Op.VARIABLE, [pointer, id_, storage, *initial]))
        return id_

    def buffer(self, name: str, element: int, stride: int, slot: tuple[int, int]) -> int:
        """A storage buffer that is one array, at that set and binding."""
        array = self.unique(Op.TYPE_RUNTIME_ARRAY, element)
        self.decorate(array, Decoration.ARRAY_STRIDE, stride)
        return self.bind(name, self.block_type([(array, 0)]), slot)

    def block_type(self, members: Sequence[tuple[int, int]]) -> int:
        """From each member's type and offset."""
        block = self.unique(Op.TYPE_STRUCT, *[type_id for type_id, _ in members])
        self.decorate(block, Decoration.BLOCK)
        for index, (_, offset) in enumerate(members):
            self.decorations.append((Op.MEMBER_DECORATE, [block, index, Decoration.OFFSET, offset]))
        return block

    def bind(self, name: str, block: int, slot: tuple[int, int]) -> int:
        variable = self.global_variable(StorageClass.STORAGE_BUFFER, block)
        self.decorate(variable, Decoration.DESCRIPTOR_SET, slot[0])
        self.decorate(variable, Decoration.BINDING, slot[1])
        self.name(variable, name)
        return variable

    def decorate(self, id_: int, *decoration: int) -> None:
        self.decorations.append((Op.DECORATE, [id_, *decoration]))

    def name(self, id_: int, name: str) -> None:
        self.names.append((Op.NAME, [id_, *text_words(name)]))

    # Code

    def do(self, op: int, *operands: int) -> None:
        self.block.append((op, list(operands)))

    def line(self, file: str, number: int) -> None:
        """For debuggers and profilers."""
        if (Op.STRING, file) not in self.declared:
            self.declared[Op.STRING, file] = id_ = self.new_id()
            self.files.append((Op.STRING, [id_, *text_words(os.path.basename(file))]))
        self.do(Op.LINE, self.declared[Op.STRING, file], number, 0)

    def emit(self, op: int, type_id: int, *operands: int) -> int:
        id_ = self.new_id()
        self.block.append((op, [type_id, id_, *operands]))
        return id_

    def pure(self, op: int, type_id: int, *operands: int) -> int:
        """As `emit`, where the same operands always give the same result."""
        key = op, type_id, operands
        id_ = self.known.get(key)
        if id_ is None:
            id_ = self.known[key] = self.emit(op, type_id, *operands)
            if op in _ROUNDING:
                self.decorate(id_, Decoration.NO_CONTRACTION)
        return id_

    def standard(self) -> int:
        """GLSL's set of extended instructions."""
        if not self.imports:
            self.imports.append((Op.EXT_INST_IMPORT, [self.new_id(), *text_words("GLSL.std.450")]))
        return self.imports[0][1][0]

    def variable(self, type_id: int) -> int:
        pointer, id_ = self.pointer(StorageClass.FUNCTION, type_id), self.new_id()
        self.variables.append((Op.VARIABLE, [pointer, id_, StorageClass.FUNCTION]))
        return id_

    def start(self, label: int) -> None:
        self.block = [(Op.LABEL, [label])]
        self.blocks.append(self.block)

    @contextlib.contextmanager
    def when(self, condition: int) -> Iterator[None]:
        """For code that hands no value on."""
        inside, merge, known = self.new_id(), self.new_id(), self.known
        self.do(Op.SELECTION_MERGE, merge, 0)
        self.do(Op.BRANCH_CONDITIONAL, condition, inside, merge)
        self.start(inside)
        self.known = dict(known)
        yield
        if self.block[-1][0] != Op.RETURN:
            self.do(Op.BRANCH, merge)
        self.start(merge)
        self.known = known

    def function(
        self, name: str, parameters: Sequence[int], body: Callable[..., tuple[int, int] | None]
    ) -> int:
        """`body` is given the parameters' ids, and gives the type and id of any result."""
        outer = self.variables, self.blocks, self.block, self.known
        self.variables, self.blocks, self.known = [], [], {}
        function, ids = self.new_id(), [self.new_id() for _ in parameters]
        self.start(self.new_id())
        result = body(*ids)
        returns = self.declare(Op.TYPE_VOID) if result is None else result[0]
        self.do(*((Op.RETURN,) if result is None else (Op.RETURN_VALUE, result[1])))
        signature = self.declare(Op.TYPE_FUNCTION, returns, *parameters)
        self.name(function, name)
        self.functions.append((Op.FUNCTION, [returns, function, 0, signature]))
        self.functions += [(Op.FUNCTION_PARAMETER, [*p]) for p in zip(parameters, ids, strict=True)]
        self.blocks[0][1:1] = self.variables
        for block in self.blocks:
            self.functions += block
        self.functions.append((Op.FUNCTION_END, []))
        self.variables, self.blocks, self.block, self.known = outer
        return function

    def call(self, function: int, *arguments: int) -> None:
        self.emit(Op.FUNCTION_CALL, self.declare(Op.TYPE_VOID), function, *arguments)

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that takes back the code written since. Declarations stay."""
        block, known = self.block, dict(self.known)
        length, blocks, variables = len(block), len(self.blocks), len(self.variables)

        def undo() -> None:
            dropped = [block[length:], *self.blocks[blocks:]]
            gone = {ids[1] for each in dropped for op, ids in each if op in _ROUNDING}
            self.decorations = [each for each in self.decorations if each[1][0] not in gone]
            del block[length:], self.blocks[blocks:], self.variables[variables:]
            self.block, self.known = block, dict(known)

        return undo

    def requirements(self) -> Block:
        return [
            *[(Op.CAPABILITY, [each]) for each in sorted(self.capabilities)],
            *[(Op.EXTENSION, text_words(each)) for each in sorted(self.extensions)],
        ]


# Unless told not to, a driver may treat floats as real numbers, and so cancel (a + b) - a.
_ROUNDING = frozenset({Op.F_ADD, Op.F_SUB, Op.F_MUL, Op.F_DIV, Op.F_CONVERT})

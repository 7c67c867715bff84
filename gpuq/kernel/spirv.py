"""Reading a SPIR-V module into tables, and refusing one that is not whole.

Drivers trust their input and may crash on a damaged module, so every check of structure that one
linear pass allows is made here. This is no validator: types are not checked, and an instruction
that we do not know is taken on trust.
"""

from __future__ import annotations

import struct
from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuq._errors import ShaderError
from gpuq.kernel.opcodes import SHAPES, TERMINATORS, Decoration, Op

MAX_BYTES = 16 << 20
MAGIC = b"\x03\x02\x23\x07"
HEADER_WORDS = 5
BOUND_WORD = 3
_MAX_BOUND = 0x3FFFFF  # "Universal Limits" in the SPIR-V specification
# A compiler of HLSL or Slang says so in OpSource, which may be stripped, and some in the header.
_TRANSPOSING_LANGUAGES = (5, 11)  # HLSL, Slang
_TRANSPOSING_COMPILERS = (14, 40)  # DXC, slangc
# Others are dropped, so that a group cannot copy any number of them to any number of ids.
_DECORATIONS = frozenset(value for name, value in vars(Decoration).items() if name.isupper())
_COMPUTE = 5
_STAGES = {
    0: "a vertex shader",
    1: "a tessellation shader",
    2: "a tessellation shader",
    3: "a geometry shader",
    4: "a fragment shader",
    6: "an OpenCL kernel",
}

Instruction = tuple[int, list[int]]
"""An opcode and its operands."""


class Damaged(Exception):
    """The module breaks a rule of SPIR-V. `Kernel` turns this into a ShaderError with its name."""


class EntryPoint(NamedTuple):
    model: int
    function: int
    name: str


class Declarations:
    """What a module says before its code. Decorations map to their first operand, or else to 0."""

    def __init__(self, header: bytes, instructions: Sequence[Instruction]) -> None:
        _, version, generator, self.bound = struct.unpack_from("<4I", header)
        self.version = (version >> 16, version >> 8 & 0xFF)
        if not (1, 0) <= self.version <= (1, 6):
            raise Damaged("its version is {}.{}, not 1.0 to 1.6".format(*self.version))
        self.transposed = generator >> 16 in _TRANSPOSING_COMPILERS
        """Whether what the source calls a matrix's rows, the module calls its columns."""
        self.capabilities: set[int] = set()
        self.extensions: set[str] = set()
        self.imports: dict[int, str] = {}
        self.entry_points: list[EntryPoint] = []
        self.modes: list[Instruction] = []
        self.names: dict[int, str] = {}
        self.member_names: dict[tuple[int, int], str] = {}
        self.decorations: dict[int, dict[int, int]] = defaultdict(dict)
        self.member_decorations: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        self.globals: dict[int, Instruction] = {}
        for op, operands in instructions:
            self._declare(op, operands)

    def entry_point(self, wanted: str | None, kernel: str) -> EntryPoint:
        """The compute entry point called `wanted`; by default the only one, or else `main`."""
        compute = {e.name: e for e in self.entry_points if e.model == _COMPUTE}
        if wanted is None and len(compute) == 1:
            (wanted,) = compute
        if entry := compute.get("main" if wanted is None else wanted):
            return entry
        if not self.entry_points:
            raise Damaged("it has no entry point")
        if not compute:
            stage = _STAGES.get(self.entry_points[0].model, "a shader of another stage")
            raise ShaderError(f"{kernel}: this is {stage}, but gpuq runs Vulkan compute shaders.")
        problem = "several entry points" if wanted is None else f"no entry point {wanted!r}"
        choices = " or ".join(f"entry={name!r}" for name in compute)
        raise ShaderError(f"{kernel}: the module has {problem}. Pass {choices}.")

    def pointee(self, pointer: int) -> int:
        op, operands = self.globals.get(pointer, (0, []))
        if op != Op.TYPE_POINTER:
            raise Damaged(f"a variable has the type %{pointer}, which is not a pointer")
        return operands[2]

    def _declare(self, op: int, operands: list[int]) -> None:
        if op == Op.DECORATE:
            if operands[1] in _DECORATIONS:
                self.decorations[operands[0]][operands[1]] = operands[2] if operands[2:] else 0
        elif op == Op.MEMBER_DECORATE:
            member = self.member_decorations[operands[0], operands[1]]
            member[operands[2]] = operands[3] if operands[3:] else 0
        elif op == Op.NAME:
            self.names[operands[0]] = text(operands[1:])
        elif op == Op.MEMBER_NAME:
            self.member_names[operands[0], operands[1]] = text(operands[2:])
        elif op == Op.GROUP_DECORATE:
            for target in operands[1:]:
                self.decorations[target].update(self.decorations[operands[0]])
        elif op == Op.GROUP_MEMBER_DECORATE:
            for pair in zip(operands[1::2], operands[2::2], strict=False):
                self.member_decorations[pair].update(self.decorations[operands[0]])
        elif op == Op.SOURCE:
            self.transposed |= operands[0] in _TRANSPOSING_LANGUAGES
        elif op == Op.CAPABILITY:
            self.capabilities.add(operands[0])
        elif op == Op.EXTENSION:
            self.extensions.add(text(operands))
        elif op == Op.EXT_INST_IMPORT:
            self.imports[operands[0]] = text(operands[1:])
        elif op == Op.ENTRY_POINT:
            self.entry_points.append(EntryPoint(operands[0], operands[1], text(operands[2:])))
        elif op in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID):
            self.modes.append((op, operands))
        elif op in (Op.LABEL, Op.FUNCTION_END) or op in TERMINATORS:
            raise Damaged("it has code outside a function")
        elif (shape := SHAPES.get(op)) and shape.result is not None:
            self.globals[operands[shape.result]] = op, operands


class Module(Declarations):
    """A whole module, checked."""

    def __init__(self, code: bytes) -> None:
        self.code = little_endian(code)
        self.instructions = split(self.code)
        _check_ids(self.instructions, struct.unpack_from("<I", self.code, 4 * BOUND_WORD)[0])
        opcodes = [op for op, _ in self.instructions]
        if opcodes.count(Op.MEMORY_MODEL) != 1 or Op.FUNCTION not in opcodes:
            raise Damaged("it has no memory model or no function")
        self.first_function = opcodes.index(Op.FUNCTION)
        super().__init__(self.code, self.instructions[: self.first_function])
        self.functions: dict[int, list[Instruction]] = {}
        self._read_functions()

    def _read_functions(self) -> None:
        body: list[Instruction] | None = None
        in_block = False
        callees = {entry.function for entry in self.entry_points}
        for instruction in self.instructions[self.first_function :]:
            op, operands = instruction
            if body is None:
                if op == Op.FUNCTION:
                    body = self.functions[operands[1]] = []
                continue
            if op in _STRUCTURE:
                if in_block != (op in TERMINATORS) or op == Op.FUNCTION:
                    raise Damaged("a block or a function is not closed")
                in_block = op == Op.LABEL
                if op == Op.FUNCTION_END:
                    if not any(op == Op.LABEL for op, _ in body):
                        raise Damaged("a function has no body")
                    body = None
                    continue
            elif op == Op.FUNCTION_CALL:
                callees.add(operands[2])
            body.append(instruction)
        if body is not None:
            raise Damaged("it ends inside a function")
        if missing := callees - self.functions.keys():
            raise Damaged(f"function %{min(missing)} is missing")


_STRUCTURE = TERMINATORS | {Op.FUNCTION, Op.FUNCTION_END, Op.LABEL}


def is_spirv(data: bytes) -> bool:
    return data[:4] in (MAGIC, MAGIC[::-1])


def assemble(header: bytes, bound: int, instructions: Sequence[Instruction]) -> bytes:
    """The inverse of parsing: `instructions` under a copy of `header` with a new id bound."""
    words = list(struct.unpack_from(f"<{HEADER_WORDS}I", header))
    words[BOUND_WORD] = bound
    for op, operands in instructions:
        words += [len(operands) + 1 << 16 | op, *operands]
    return struct.pack(f"<{len(words)}I", *words)


def little_endian(code: bytes) -> bytes:
    if len(code) % 4 or len(code) < 4 * HEADER_WORDS:
        raise Damaged(f"its {len(code)} bytes are not a header and a whole number of words")
    if code.startswith(MAGIC):
        return code
    words = array("I", code)
    words.byteswap()
    return words.tobytes()


def split(code: bytes) -> list[Instruction]:
    words = list(struct.unpack(f"<{len(code) // 4}I", code))
    instructions = []
    start, total = HEADER_WORDS, len(words)
    while start < total:
        first = words[start]
        end = start + (first >> 16)
        if not start < end <= total:
            raise Damaged(f"the instruction at byte {4 * start} is empty or runs past the end")
        instructions.append((first & 0xFFFF, words[start + 1 : end]))
        start = end
    return instructions


def _check_ids(instructions: list[Instruction], bound: int) -> None:
    """Every id is in range and defined once. This also finds a module cut between functions."""
    if bound > _MAX_BOUND:
        raise Damaged(f"its id bound is {bound:,}, over the limit of {_MAX_BOUND:,}")
    defined: list[int] = []
    used: list[int] = []
    perhaps_defined: list[int] = []
    for op, operands in instructions:
        shape = SHAPES.get(op)
        if shape is None:
            perhaps_defined += operands[:2]
            continue
        result, least, ids = shape
        if len(operands) < least:
            raise Damaged(f"an instruction with opcode {op} has too few operands")
        used += operands[ids]
        if result is not None:
            defined.append(operands[result])
            if result:
                used.append(operands[0])
    distinct = set(defined)
    if len(distinct) != len(defined):
        raise Damaged("an id is defined twice")
    if 0 in distinct or max(distinct, default=0) >= bound:
        raise Damaged(f"an id is outside the bound of {bound}")
    if missing := set(used).difference(distinct, perhaps_defined):
        raise Damaged(f"%{min(missing)} is used but never defined")


def text(words: list[int]) -> str:
    data, terminator, _ = struct.pack(f"<{len(words)}I", *words).partition(b"\0")
    if not terminator:
        raise Damaged("a string has no end")
    return data.decode(errors="replace")

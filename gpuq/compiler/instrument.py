"""Adds checks to a shader's SPIR-V, for debugging: overruns, `debugPrintfEXT`, and NaN.

Each becomes a call of one of the functions that a Python kernel reports by, so the shader's own
blocks stay as they are. It needs no layer and no help from the driver, and robust access stays on.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import re
import struct
from collections.abc import Sequence

from gpuq.compiler.builder import signed
from gpuq.compiler.reports import Reports
from gpuq.compiler.types import BOOL, FLOAT32, INT32, UINT32
from gpuq.compiler.writer import Block, Writer
from gpuq.kernel import spirv
from gpuq.kernel.access import reachable
from gpuq.kernel.opcodes import BuiltIn, Capability, Decoration, Glsl, Op, Scope, StorageClass
from gpuq.kernel.report import Reporter
from gpuq.kernel.signature import Binding, Signature
from gpuq.kernel.spirv import Module

_CHAINS = (Op.ACCESS_CHAIN, Op.IN_BOUNDS_ACCESS_CHAIN)
_BUFFERS = (StorageClass.STORAGE_BUFFER, StorageClass.UNIFORM)
_UNIQUE = (Op.TYPE_VOID, Op.TYPE_BOOL, Op.TYPE_INT, Op.TYPE_FLOAT, Op.TYPE_VECTOR, Op.TYPE_FUNCTION)
# What comes before the first decoration, and then those.
_OPENING = {*range(2, 8), 10, 11, *range(14, 18), Op.MODULE_PROCESSED, Op.EXECUTION_MODE_ID}
_DECORATING = {*range(71, 76), 332, 5632, 5633}
_PRINTF = "NonSemantic.DebugPrintf"
_SPECIFIER = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(?:v[234])?l?([diuxXofFeEgGaA%])l?")


@functools.lru_cache(64)
def instrument(signature: Signature) -> tuple[Signature, Reporter | None]:
    """The same kernel, with a report as its last binding, unless it has nothing to check."""
    last = max([(each.set, each.binding) for each in signature.bindings], default=(0, -1))
    slot = last[0], last[1] + 1
    instrumenter = _Instrumenter(signature, slot)
    code, reporter = instrumenter.run(), instrumenter.reports.reporter()
    if reporter is None:
        return signature, None
    report = Binding(*slot, "(report)", "storage_buffer", 1, None, "read_write")
    changed = dataclasses.replace(
        signature,
        spirv=code,
        key=hashlib.sha256(signature.key + code).digest(),
        bindings=(*signature.bindings, report),
    )
    return changed, reporter


class _Instrumenter:
    def __init__(self, signature: Signature, slot: tuple[int, int]) -> None:
        self.module = module = Module(signature.spirv)
        self.entry = module.entry_point(signature.entry, signature.name).function
        self.labels = {(b.set, b.binding): b.name for b in signature.bindings}
        self.w = w = Writer(module.bound)
        w.declared |= {
            (op, *ids[1:]): id_ for id_, (op, ids) in module.globals.items() if op in _UNIQUE
        }
        modelled = Capability.VULKAN_MEMORY_MODEL in module.capabilities
        self.reports = Reports(w, slot, Scope.QUEUE_FAMILY if modelled else Scope.DEVICE)
        self.strings = {
            ids[0]: spirv.text(ids[1:]) for op, ids in module.instructions if op == Op.STRING
        }
        # By id: each value's type, and for a pointer into a variable, that and the indices to it.
        self.types = {
            ids[1]: ids[0]
            for op, ids in module.instructions
            if len(ids) > 1 and self._is_type(ids[0]) and not self._is_type_or_note(op, ids)
        }
        self.paths: dict[int, tuple[int, ...]] = {}
        self.place = ""
        entry = next(
            ids
            for op, ids in module.instructions
            if (op, ids[1:2]) == (Op.ENTRY_POINT, [self.entry])
        )
        interface = entry[3 + len(spirv.text(entry[2:]).encode()) // 4 :]
        built_ins = {module.decorations[each].get(Decoration.BUILT_IN): each for each in interface}
        self.thread = built_ins.get(BuiltIn.GLOBAL_INVOCATION_ID, 0)

    def run(self) -> bytes:
        module, w = self.module, self.w
        reached, function = set(reachable(module, self.entry)), 0
        code: Block = []
        ends: list[int] = []
        w.block = code
        for op, ids in module.instructions[module.first_function :]:
            function = ids[1] if op == Op.FUNCTION else function
            if op == Op.RETURN and function == self.entry:
                ends.append(len(code))
            if function in reached:
                self._rewrite(op, list(ids))
            else:
                code.append((op, ids))
        for position in reversed(ends):  # only now is it known whether there is any check
            w.block = []
            self.reports.finish(self._thread())
            code[position:position] = w.block
        return spirv.assemble(module.code, w.bound, [*self._declarations(), *code, *w.functions])

    def _declarations(self) -> Block:
        module, w = self.module, self.w
        old = list(module.instructions[: module.first_function])
        # From SPIR-V 1.4, an entry point lists every global variable that it uses.
        added = [
            ids[1]
            for op, ids in w.declarations
            if op == Op.VARIABLE and (module.version >= (1, 4) or ids[2] == StorageClass.INPUT)
        ]
        opening = [(op, ids) for op, ids in old if op in _OPENING]
        for position, (op, ids) in enumerate(opening):
            if op == Op.ENTRY_POINT and ids[1] == self.entry:
                opening[position] = op, [*ids, *added]
        after = next(at for at, (op, _) in enumerate(opening) if op != Op.CAPABILITY)
        if (
            module.version < (1, 3)
            and "SPV_KHR_storage_buffer_storage_class" not in module.extensions
        ):
            w.extensions.add("SPV_KHR_storage_buffer_storage_class")
        w.capabilities -= module.capabilities
        opening[after:after] = w.requirements()
        model = next(at for at, (op, _) in enumerate(opening) if op == Op.MEMORY_MODEL)
        opening[model:model] = w.imports
        decorations = [each for each in old if each[0] in _DECORATING]
        rest = [each for each in old if each[0] not in _OPENING and each[0] not in _DECORATING]
        return [*opening, *decorations, *w.decorations, *rest, *w.declarations]

    def _rewrite(self, op: int, ids: list[int]) -> None:
        if op == Op.LINE:
            self.place = f" at line {ids[1]} of {self.strings.get(ids[0], 'its source')}"
        elif op in _CHAINS:
            self._chain(ids)
        elif op == Op.STORE:
            self._store(*ids[:2])
        elif op == Op.EXT_INST and self.module.imports.get(ids[2]) == _PRINTF:
            self._printf(self.strings.get(ids[4], ""), ids[5:])
            return
        self.w.block.append((op, ids))

    def _chain(self, ids: list[int]) -> None:
        """Check each index, and confine those that robust access does not."""
        module, w = self.module, self.w
        base = ids[2]
        pointer = module.globals.get(self.types.get(base, 0), (0, []))
        if pointer[0] != Op.TYPE_POINTER:
            return
        storage, type_id = pointer[1][1:3]
        path = self.paths.get(base, (base,))
        for position in range(3, len(ids)):
            op, operands = module.globals[type_id]
            index, length = ids[position], 0
            if op == Op.TYPE_RUNTIME_ARRAY and storage in _BUFFERS and len(path) > 1:
                length = self._runtime_length(path, storage)
            elif op == Op.TYPE_ARRAY and module.globals.get(index, (0,))[0] != Op.CONSTANT:
                length = self._word(operands[2])
            if length and (word := self._word(index)):
                describe = functools.partial(_overrun, self._name(path[0]), self.place)
                self.reports.check(
                    w.emit(Op.U_LESS, w.type(BOOL), word, length), describe, word, length
                )
                if (
                    op == Op.TYPE_ARRAY
                    and storage != StorageClass.UNIFORM_CONSTANT
                    and not self._is_list(path)
                ):
                    last = w.emit(Op.I_SUB, w.type(UINT32), length, w.word(1))
                    ids[position] = w.emit(
                        Op.EXT_INST, w.type(UINT32), w.standard(), Glsl.U_MIN, word, last
                    )
            path += (index,)
            type_id = (
                operands[1 + module.globals[index][1][2]] if op == Op.TYPE_STRUCT else operands[1]
            )
        self.paths[ids[1]] = path

    def _is_list(self, path: tuple[int, ...]) -> bool:
        """Whether the next index picks a descriptor. It may have marks that a copy would lack."""
        return len(path) == 1 and Decoration.BINDING in self.module.decorations[path[0]]

    def _runtime_length(self, path: tuple[int, ...], storage: int) -> int:
        """The path's last index names the array in its block. Any before it picks a descriptor."""
        module, w = self.module, self.w
        block, *outer, member = path
        if outer:
            listed = module.globals[module.pointee(self.types[block])][1][1]
            block = w.emit(Op.ACCESS_CHAIN, w.pointer(storage, listed), block, *outer)
        return w.emit(Op.ARRAY_LENGTH, w.type(UINT32), block, module.globals[member][1][2])

    def _store(self, pointer: int, value: int) -> None:
        module, w = self.module, self.w
        _, target = module.globals.get(self.types.get(pointer, 0), (0, [0, 0]))
        if target[1] not in (*_BUFFERS, StorageClass.PHYSICAL):
            return
        for part, (op, operands) in self._parts(value):
            if op == Op.TYPE_FLOAT and len(operands) == 2:
                if operands[1] == 16:  # which the shader may be able only to store
                    part = w.emit(Op.F_CONVERT, w.type(FLOAT32), part)
                self.reports.note_nan(w.emit(Op.IS_NAN, w.type(BOOL), part))

    def _printf(self, format: str, arguments: list[int]) -> None:
        w, words, layout = self.w, self._thread(), []
        for argument in arguments:
            codes = []
            for part, (op, operands) in self._parts(argument):
                if op == Op.TYPE_BOOL:
                    part, code = w.emit(Op.SELECT, w.type(UINT32), part, w.word(1), w.word(0)), "I"
                elif op == Op.TYPE_FLOAT and operands[1] < 64:
                    part = (
                        part if operands[1] == 32 else w.emit(Op.F_CONVERT, w.type(FLOAT32), part)
                    )
                    part, code = w.emit(Op.BITCAST, w.type(UINT32), part), "f"
                elif op == Op.TYPE_INT and operands[1] < 64:
                    part, code = self._word(part), "i" if operands[2] else "I"
                else:
                    code = (
                        "d"
                        if op == Op.TYPE_FLOAT
                        else "q"
                        if op == Op.TYPE_INT and operands[2]
                        else "Q"
                    )
                    pair = w.emit(Op.BITCAST, w.declare(Op.TYPE_VECTOR, w.type(UINT32), 2), part)
                    words.append(w.emit(Op.COMPOSITE_EXTRACT, w.type(UINT32), pair, 0))
                    part = w.emit(Op.COMPOSITE_EXTRACT, w.type(UINT32), pair, 1)
                words.append(part)
                codes.append(code)
            layout.append("".join(codes))
        self.reports.print(functools.partial(_render, format, layout), words)

    def _parts(self, value: int) -> list[tuple[int, spirv.Instruction]]:
        """Each member of a vector, or else the value itself, with its type."""
        kind = self.module.globals.get(self.types.get(value, 0), (0, []))
        if kind[0] != Op.TYPE_VECTOR:
            return [(value, kind)]
        _, element, count = kind[1]
        parts = [self.w.emit(Op.COMPOSITE_EXTRACT, element, value, at) for at in range(count)]
        self.types |= dict.fromkeys(parts, element)
        return [(part, self.module.globals[element]) for part in parts]

    def _word(self, value: int) -> int:
        """An integer as a uint32, or 0 if its type is unknown."""
        w, (op, operands) = self.w, self.module.globals.get(self.types.get(value, 0), (0, []))
        if op != Op.TYPE_INT:
            return 0
        if operands[1] != 32:
            return w.emit(Op.S_CONVERT if operands[2] else Op.U_CONVERT, w.type(UINT32), value)
        return w.emit(Op.BITCAST, w.type(UINT32), value) if operands[2] else value

    def _thread(self) -> list[int]:
        w = self.w
        if not self.thread:
            vector = w.declare(Op.TYPE_VECTOR, w.type(UINT32), 3)
            self.thread = w.global_variable(StorageClass.INPUT, vector)
            w.decorate(self.thread, Decoration.BUILT_IN, BuiltIn.GLOBAL_INVOCATION_ID)
        if self.thread in self.types:
            vector = self.module.pointee(self.types[self.thread])
            element = self.module.globals[vector][1][1]
        else:
            vector, element = w.declare(Op.TYPE_VECTOR, w.type(UINT32), 3), w.type(UINT32)
        loaded = w.emit(Op.LOAD, vector, self.thread)
        parts = [w.emit(Op.COMPOSITE_EXTRACT, element, loaded, axis) for axis in range(3)]
        return [w.emit(Op.BITCAST, w.type(UINT32), each) for each in parts]

    def _name(self, variable: int) -> str:
        marks = self.module.decorations[variable]
        slot = marks.get(Decoration.DESCRIPTOR_SET, 0), marks.get(Decoration.BINDING, -1)
        name = self.labels.get(slot) or self.module.names.get(variable)
        return f"'{name}'" if name else f"binding {slot[1]}" if slot[1] >= 0 else "an array"

    def _is_type(self, id_: int) -> bool:
        op, ids = self.module.globals.get(id_, (0, []))
        return op != 0 and ids[0] == id_

    def _is_type_or_note(self, op: int, ids: list[int]) -> bool:
        """Whether its first operand is no result's type, though it may pass for one."""
        declares = self.module.globals[ids[0]][0] == op
        return (
            declares
            or op in _OPENING
            or op in _DECORATING
            or op in (Op.LINE, Op.TYPE_FORWARD_POINTER)
        )


def _overrun(name: str, place: str, words: Sequence[int]) -> str:
    return (
        f"Index {signed(words, INT32)} is out of range for {name}, whose length is {words[1]}"
        f"{place}.\nThat was for gl_GlobalInvocationID == {tuple(words[2:5])}."
    )


def _render(format: str, layout: list[str], record: Sequence[int]) -> tuple[object, str]:
    data = struct.pack(f"<{len(record) - 3}I", *record[3:])
    numbers, left = iter(struct.unpack("<" + "".join(layout), data)), iter(layout)

    def filled(match: re.Match[str]) -> str:
        flags, letter = match.groups()
        codes = "" if letter == "%" else next(left, "")
        texts = []
        for code in codes:
            number = next(numbers)
            if letter in "aA":
                texts.append(float(number).hex())
            elif code in "fd" and letter in "diuxXo":
                texts.append(str(number))
            else:
                bits = 8 * struct.calcsize(code)
                texts.append(
                    f"%{flags}{letter}" % (number % (1 << bits) if letter in "uxXo" else number)
                )
        return "%" if letter == "%" else ", ".join(texts)

    text = _SPECIFIER.sub(filled, format)
    return tuple(record[2::-1]), text if text.endswith("\n") else text + "\n"

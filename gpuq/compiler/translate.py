"""A kernel's interface, and the module around its body.

Arrays are bound in the order of the parameters. All else comes as one block of numbers, in this
order: for each array its offset in elements, its shape and any strides; each number; and the
grid's.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuq._errors import ShaderError
from gpuq.compiler.arrays import Array, Storage, Usage
from gpuq.compiler.builder import ONE, TRUE, Builder, Frame, Target, Value
from gpuq.compiler.calls import Translator
from gpuq.compiler.conversions import convert
from gpuq.compiler.grid import Grid, GridForm
from gpuq.compiler.maps import Map
from gpuq.compiler.source import Function, Watch
from gpuq.compiler.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT,
    PYTHON_BOOL,
    UINT32,
    Refusal,
    Type,
    type_of,
)
from gpuq.compiler.writer import text_words
from gpuq.kernel import spirv
from gpuq.kernel.opcodes import Capability, Decoration, Op, StorageClass
from gpuq.kernel.report import Reporter
from gpuq.kernel.scalars import number_kind

USUAL_LENGTH = 1 << 30
_HEADER = struct.pack("<5I", 0x07230203, 0x10300, 0, 0, 0)  # SPIR-V 1.3
_LOGICAL, _GLSL450, _COMPUTE = 0, 1, 5
_LOCAL_SIZE, _SPECIAL_FLOATS = 17, 4461  # execution modes
_CODES = {"i32": "i", "u32": "I", "f32": "f", "i64": "q", "u64": "Q", "f64": "d"}


class ArrayArgument(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    usual: bool
    """Whether each axis is from 1 to `USUAL_LENGTH` long, which spares its indices some checks."""
    strided: bool = False
    rows: bool = False
    """Whether its last stride is 1 all the same."""


class NumberArgument(NamedTuple):
    kind: Any
    """bool, int or float, or a numpy scalar's dtype."""
    bounds: tuple[int, int] | None = None
    """For an int that is past int32. It comes as two words, the low one first."""


class Fixed(NamedTuple):
    value: Any


Argument = ArrayArgument | NumberArgument | Fixed


class Settings(NamedTuple):
    checked: bool
    notes_nan: bool
    aliased: bool
    """Whether two of the arrays overlap."""


class Translation(NamedTuple):
    code: bytes
    digest: str
    """Of what it does, whatever its lines and names."""
    reporter: Reporter | None
    """If there is one, the last binding is the report."""
    packed: list[bool]
    """For each array, whether it is reached by whole words, and so must be bound in them."""
    packer: struct.Struct | None
    """Makes the block, if that is too large for push constants. It is bound behind the arrays."""
    cooperates: bool
    """Whether it has a barrier, and so runs whole workgroups."""
    sees_grid: bool
    returned: Any
    """For a `Map`, what its function gives: a `Value`, or a tuple of them."""
    nodes: int


def translate(
    function: Function,
    name: str,
    arguments: Mapping[str, Argument],
    form: GridForm,
    target: Target,
    settings: Settings,
    watch: Watch,
) -> Translation:
    """Raises ShaderError, or UnsupportedError with a message that follows the device's name."""
    facts = _Facts(form.stated)
    while True:
        supposed = facts.cooperates, len(facts.wide)
        module = _Module(function, arguments, form, target, settings, watch, facts)
        try:
            main = module.b.writer.function("main", [], module.main)
        except Refusal as refusal:
            where = "" if '\n  File "' in str(refusal) else module.b.where()
            raise ShaderError(f"{name}: {refusal}{where}") from None
        except RecursionError:
            raise ShaderError(
                f"{name}: Python's stack is too shallow to translate this. Nest it less, or call "
                f"from less deep.{module.b.where()}"
            ) from None
        for misfit in module.b.misfits:
            raise ShaderError(f"{name}: {misfit}")
        misjudged = any(each.misjudged for each in module.storages)
        if not misjudged and supposed == (facts.cooperates, len(facts.wide)):
            return module.assemble(main)


class _Facts:
    """What shows only late in a kernel, but shapes its start. If one changes, it is begun again."""

    def __init__(self, cooperates: bool) -> None:
        self.cooperates = cooperates  # whether it has a barrier
        self.wide: set[str] = set()  # the Python floats among its arguments that meet a float64
        self.usages: dict[Hashable, Usage] = {}


class _Module:
    def __init__(
        self,
        function: Function,
        arguments: Mapping[str, Argument],
        form: GridForm,
        target: Target,
        settings: Settings,
        watch: Watch,
        facts: _Facts,
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.form = form
        self.settings = settings
        self.watch = watch
        self.facts = facts
        self.storages: list[Storage] = []
        self.packer: struct.Struct | None = None
        self.returned: Any = None
        given = [each[0] for each in arguments.values() if not isinstance(each, Fixed)]
        given += [
            each.value.dtype
            for each in arguments.values()
            if isinstance(each, Fixed) and isinstance(each.value, np.generic)
        ]
        wide = any(isinstance(each, np.dtype) and each == np.float64 for each in given)
        self.bindings = sum(isinstance(each, ArrayArgument) for each in arguments.values())
        self.b = Builder(
            target, FLOAT64 if wide else FLOAT32, settings.checked, (0, self.bindings + 1)
        )
        self.b.notes_nan, self.b.cooperates = settings.notes_nan, facts.cooperates

    def main(self) -> None:
        b, w, form = self.b, self.b.writer, self.form
        b.frames.append(Frame(self.function))
        numbers = self._block()
        self.grid = grid = Grid(b, form, numbers.pop(""))
        translator = Translator(b, self.watch, grid, self.facts.usages, self.settings.aliased)
        context, names = list(grid.index), dict[str, Any]()
        for name, argument in self.arguments.items():
            if isinstance(argument, ArrayArgument):
                names[name] = self._array(name, argument, numbers[name], context)
            elif isinstance(argument, NumberArgument):
                names[name] = self._number(name, argument, numbers[name])
            else:
                names[name] = translator.adopt(argument.value, f"'{name}'")

        def thread(words: Sequence[int]) -> str:
            index = tuple(words[2 : 2 + form.rank])
            return f"That was for lang.index() == {index[0] if form.scalar else index}."

        if not self.function.own:
            b.describe = thread
        b.frames.pop()
        with w.when(b.id(TRUE if b.cooperates else grid.inside())):
            if isinstance(self.function, Map):
                self.returned = self.function.apply(translator, grid, names)
            else:
                translator.inline(self.function, names)
            b.reports.finish([b.id(each) for each in context])
        self.nodes = translator.nodes
        self.facts.cooperates = together = bool(translator.workgroup.semantics)
        shared = [self._decorate(each, together) for each in self.storages]
        translator.workgroup.finish(any(shared))
        self.storages += translator.workgroup.storages.values()

    def assemble(self, main: int) -> Translation:
        b, w = self.b, self.b.writer
        w.capabilities.add(Capability.SHADER)
        modes = [(Op.EXECUTION_MODE, [main, _LOCAL_SIZE, self.form.threads, 1, 1])]
        for bits in b.target.special_floats:
            if ("f", bits) in w.declared:
                modes.append((Op.EXECUTION_MODE, [main, _SPECIAL_FLOATS, bits]))
                w.capabilities.add(Capability.SPECIAL_FLOATS)
                w.extensions.add("SPV_KHR_float_controls")
        entry = [_COMPUTE, main, *text_words("main"), *self.grid.inputs.values()]
        start = [*w.requirements(), *w.imports, (Op.MEMORY_MODEL, [_LOGICAL, _GLSL450])]
        start += [(Op.ENTRY_POINT, entry), *modes]
        rest = [*w.decorations, *w.declarations, *w.functions]
        essence = repr([each for each in start + rest if each[0] != Op.LINE])
        code = spirv.assemble(_HEADER, w.bound, [*start, *w.files, *w.names, *rest])
        digest = hashlib.sha256(essence.encode()).hexdigest()
        return Translation(
            code,
            digest,
            b.reports.reporter(),
            [each.packed for each in self.storages[: self.bindings]],
            self.packer,
            self.facts.cooperates,
            self.grid.seen,
            self.returned,
            self.nodes,
        )

    def _block(self) -> dict[str, list[Value]]:
        """Declare and load it. Gives each argument's numbers, and under "" the grid's."""
        b, w = self.b, self.b.writer
        fields = {name: self._fields(name, each) for name, each in self.arguments.items()}
        fields[""] = [INT] * self.form.words
        flat = [(name, type_) for name, types in fields.items() for type_ in types]
        numbers: dict[str, list[Value]] = {name: [] for name in fields}
        if not flat:
            return numbers
        layout, members = "<", []
        for _, type_ in flat:
            b.type(type_)
            layout += "x" * (-struct.calcsize(layout) % (type_.bits // 8))
            members.append((w.number(type_.kind, type_.bits), struct.calcsize(layout)))
            layout += _CODES[f"{type_.kind}{type_.bits}"]
        block, storage = w.block_type(members), StorageClass.PUSH_CONSTANT
        if struct.calcsize(layout) <= b.target.push_bytes:
            variable = w.global_variable(storage, block)
        else:
            self.packer, storage = struct.Struct(layout), StorageClass.STORAGE_BUFFER
            variable = w.bind("(arguments)", block, (0, self.bindings))
            w.decorate(variable, Decoration.NON_WRITABLE)
        for position, ((name, type_), (member, _)) in enumerate(zip(flat, members, strict=True)):
            if isinstance(self.arguments.get(name), NumberArgument):
                w.names.append((Op.MEMBER_NAME, [block, position, *text_words(name)]))
            pointer = w.emit(
                Op.ACCESS_CHAIN, w.pointer(storage, member), variable, w.word(position)
            )
            id_ = w.emit(Op.LOAD, member, pointer)
            id_ = w.emit(Op.BITCAST, b.type(type_), id_) if type_.kind == "i" else id_
            value = Value(type_, id_, True)
            numbers[name].append(
                value if isinstance(self.arguments.get(name), NumberArgument) else value.but(lo=0)
            )
        return numbers

    def _fields(self, name: str, argument: Argument) -> list[Type]:
        if isinstance(argument, ArrayArgument):
            return [INT] * (1 + argument.ndim * (1 + argument.strided))
        if isinstance(argument, Fixed):
            return []
        if argument.bounds is not None:
            return [UINT32] * 2
        if isinstance(argument.kind, np.dtype):
            return [INT if argument.kind.kind == "b" else type_of(argument.kind)]
        if argument.kind is float:
            return [FLOAT64 if name in self.facts.wide else self.b.real]
        return [INT]

    def _number(self, name: str, argument: NumberArgument, numbers: list[Value]) -> Value:
        b, kind, value = self.b, argument.kind, numbers[0]
        if argument.bounds is not None:
            lo, hi = argument.bounds
            return Value(INT, 0, True).but(words=(value.id, numbers[1].id), lo=lo, hi=hi)
        if kind is bool or (isinstance(kind, np.dtype) and kind.kind == "b"):
            return b.op(Op.I_NOT_EQUAL, PYTHON_BOOL if kind is bool else BOOL, value, b.number(0))
        if isinstance(kind, np.dtype) and number_kind(kind) != "f":
            lo, hi = Type(kind.kind, 8 * kind.itemsize).bounds
            return value.but(lo=lo, hi=hi)
        if kind is float and b.real.bits == 32:

            def widened() -> Value:
                self.facts.wide.add(name)
                return convert(b, value, FLOAT64)

            return convert(b, value, b.real).but(widened=widened)
        return value

    def _array(
        self, name: str, argument: ArrayArgument, numbers: list[Value], context: list[Value]
    ) -> Array:
        b, usage = self.b, self.facts.usages.setdefault(name, Usage())
        lengths, strides = numbers[1 : 1 + argument.ndim], numbers[1 + argument.ndim :]
        shape = [n.but(lo=1, hi=USUAL_LENGTH) if argument.usual else n for n in lengths]
        storage = Storage(b, name, argument.dtype, "buffer", shape, usage)
        if argument.strided:
            storage.strides = [*strides[:-1], ONE] if argument.rows else strides
        storage.offset, storage.context = numbers[0], 2 + len(context)
        context += storage.shape
        b.type(storage.type)
        slot = 0, len(self.storages)
        storage.variable = b.writer.buffer(name, b.type(storage.unit), storage.unit.bits // 8, slot)
        self.storages.append(storage)
        return Array(storage)

    def _decorate(self, storage: Storage, together: bool) -> bool:
        """Returns whether threads may hand one another data in it, across a barrier."""
        w, aliased, patterns = self.b.writer, self.settings.aliased, storage.usage.accesses
        w.decorate(storage.variable, Decoration.ALIASED if aliased else Decoration.RESTRICT)
        if not storage.written and not aliased:
            w.decorate(storage.variable, Decoration.NON_WRITABLE)
        members = {("index", axis) for axis in range(self.form.rank)}
        own = len(patterns) == 1 and all(members <= {*(each or ())} for each in patterns)
        shared = together and (aliased or (storage.written and storage.read and not own))
        if shared:
            w.decorate(storage.variable, Decoration.COHERENT)
        return shared

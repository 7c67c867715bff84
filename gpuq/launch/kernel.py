"""The public Kernel."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from gpuq._errors import ArgumentError, ShaderError
from gpuq._wording import shown
from gpuq.kernel import glsl, outline, spirv, workgroup
from gpuq.kernel.constants import choose, declared, evaluate, shared_defaults
from gpuq.kernel.layout import BadLength
from gpuq.kernel.reflect import reflect
from gpuq.kernel.signature import Binding, Constant, PushConstant, Signature
from gpuq.kernel.spirv import Damaged, Module
from gpuq.kernel.workgroup import Resizer, Size, Workgroup

StrPath = str | os.PathLike[str]
Constants = Mapping[str, object] | Mapping[int, object] | Mapping[str | int, object]
LocalSize = int | Sequence[int]

_OTHER_LANGUAGES = {".hlsl": "dxc -spirv -T cs_6_0", ".slang": "slangc -target spirv"}


class Kernel:
    """A compute shader, from GLSL text (`str`) or SPIR-V (`bytes`).

        double = gpuq.Kernel('''#version 450
        layout(local_size_x = 64) in;
        layout(binding = 0) buffer X { float x[]; };
        void main() { uint i = gl_GlobalInvocationID.x; if (i < x.length()) x[i] *= 2; }''')
        await gpuq.dispatch(double, buffer, threads=buffer.size)

    `gpuq.dispatch` runs it, and `Kernel.load` reads one from a file.

    A kernel never changes, and belongs to no device or scheduler. It can be shared between threads
    and pickled; unpickling needs no compiler.

    Args:
        entry: The entry point, if the SPIR-V has several.
        name: What errors and logs call it.
        defines: Macros for GLSL, as `{"TILE": 16, "OP(a, b)": "max(a, b)"}`.
        include: Folders to search for `#include`, after that of the including file.
        constants: Specialization constants, by name or by id.
        local_size: The workgroup size, as an int or (x, y, z).
        subgroup_size: The threads in a subgroup. By default the driver chooses.

    Raises:
        ShaderError: The source does not compile, or the SPIR-V is damaged or not a compute shader.
        ArgumentError: A define, a constant or the workgroup size does not fit the shader.
    """

    _prepare: ClassVar[Callable[[Kernel, Any], Any]]
    """Installed by the layer above, which knows of devices."""
    _signature: Signature
    _source: glsl.Source | None
    _plan: Any = None
    """The dispatch path's cache."""

    def __init__(
        self,
        source: str | bytes,
        *,
        entry: str | None = None,
        name: str | None = None,
        defines: Mapping[str, object] | None = None,
        include: StrPath | Iterable[StrPath] = (),
        constants: Constants | None = None,
        local_size: LocalSize | None = None,
        subgroup_size: int | None = None,
    ) -> None:
        name = "kernel" if name is None else name
        self._create(
            source, None, entry, name, defines, include, constants, local_size, subgroup_size
        )

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        entry: str | None = None,
        name: str | None = None,
        defines: Mapping[str, object] | None = None,
        include: StrPath | Iterable[StrPath] = (),
        constants: Constants | None = None,
        local_size: LocalSize | None = None,
        subgroup_size: int | None = None,
    ) -> Self:
        """Read a GLSL or SPIR-V file. The kernel is named after it, unless `name` is given."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(
                f"Kernel.load: the path is {shown(path)}, but must be a str or a Path."
            )
        if isinstance(path, str) and "#version" in path and "\n" in path:
            raise ShaderError("Kernel.load takes a path, and this is GLSL. Use Kernel(source).")
        file = Path(path)
        data = glsl.read_file(file, spirv.MAX_BYTES)
        if file.suffix in _OTHER_LANGUAGES and not spirv.is_spirv(data):
            raise ShaderError(
                f"{file}: gpuq compiles only GLSL. Make SPIR-V of this with "
                f"`{_OTHER_LANGUAGES[file.suffix]}`, and load that."
            )
        source = data if spirv.is_spirv(data) or file.suffix == ".spv" else glsl.decode(data)
        name = file.stem if name is None else name
        kernel = cls.__new__(cls)
        kernel._create(
            source, file, entry, name, defines, include, constants, local_size, subgroup_size
        )
        return kernel

    def specialize(
        self,
        constants: Constants | None = None,
        *,
        local_size: LocalSize | None = None,
        subgroup_size: int | None = None,
    ) -> Self:
        """A new kernel with these constants or sizes, as `Kernel` takes them. The rest stay."""
        old = self._signature
        kernel = type(self).__new__(type(self))
        kernel._source = self._source
        subgroup_size = old.subgroup_size if subgroup_size is None else subgroup_size
        kernel._build(
            old.name, old.spirv, old.entry, old.specialization, constants, local_size, subgroup_size
        )
        return kernel

    def prepare(self, device: Any = None) -> Any:
        """Build the pipeline for a device ahead of first use. Returns a `Job`."""
        return Kernel._prepare(self, device)

    @property
    def name(self) -> str:
        """What errors and logs call it."""
        return self._signature.name

    @property
    def bindings(self) -> tuple[Binding, ...]:
        """Every declared (set, binding), in the order that `dispatch` takes them.

        Each has `set`, `binding`, `name`, `kind`, `count`, `dtype`, and `access`, which is what the
        code does: "read", "write", "read_write" or "none".
        """
        return self._signature.bindings

    @property
    def push_constants(self) -> tuple[PushConstant, ...]:
        """The members of the push constant block, in the order that `dispatch` takes them.

        Each has `name`, `offset`, `size` and `dtype`.
        """
        return self._signature.push_constants

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The specialization constants, in order of id.

        Each has `name`, `id`, `dtype`, `default`, and its present `value`.
        """
        return self._signature.constants

    @property
    def local_size(self) -> tuple[int, int, int]:
        """The threads in a workgroup, along x, y and z."""
        return self._signature.local_size

    @property
    def subgroup_size(self) -> int | None:
        """The threads in a subgroup, or None if the driver chooses."""
        return self._signature.subgroup_size

    @property
    def spirv(self) -> bytes:
        """The module that the driver gets. Specialization constants are sent beside it."""
        return self._signature.spirv

    def __repr__(self) -> str:
        arguments = ", ".join(self._signature.labels)
        return f"<Kernel {self.name}({arguments}), local_size={self.local_size}>"

    def __getstate__(self) -> tuple[Any, ...]:
        own = self._signature
        return self._source, own.name, own.spirv, own.entry, own.specialization, own.subgroup_size

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._source, name, code, entry, specialization, subgroup_size = state
        self._build(name, code, entry, specialization, None, None, subgroup_size)

    def _redefined(self, defines: Mapping[str, object]) -> Kernel:
        """Compiled again from its GLSL with other macros. Earlier choices carry over."""
        assert self._source is not None
        old, chosen = self._signature, dict(self._signature.specialization)
        constants = {each.id: each.value for each in old.constants if each.id in chosen}

        def compiled(source: glsl.Source, size: Size | None) -> Kernel:
            kernel = type(self).__new__(type(self))
            kernel._source, code = source, glsl.to_spirv(source)
            kernel._build(old.name, code, old.entry, (), constants, size, old.subgroup_size)
            return kernel

        # A size from the source may follow the macros, and one from local_size= must not.
        resized = compiled(self._source, None).local_size != old.local_size
        return compiled(self._source.redefined(defines), old.local_size if resized else None)

    def _create(
        self,
        source: str | bytes,
        path: Path | None,
        entry: str | None,
        name: str,
        defines: Mapping[str, object] | None,
        include: StrPath | Iterable[StrPath],
        constants: Constants | None,
        local_size: LocalSize | None,
        subgroup_size: int | None,
    ) -> None:
        if not isinstance(name, str) or not isinstance(entry, str | None):
            raise ArgumentError(f"Kernel: name and entry must be str, not {name!r} and {entry!r}.")
        origin = name if path is None else str(path)
        if isinstance(source, str):
            self._source = glsl.gather(source, origin, path, _folders(name, include), defines)
            code = glsl.to_spirv(self._source)
        elif isinstance(source, bytes | bytearray | memoryview):
            self._source, code = None, bytes(source)
            if not spirv.is_spirv(code):
                raise ShaderError(
                    f"{origin}: this is not SPIR-V, since it starts with {code[:8]!r}. "
                    "GLSL goes in a str, or in a file that is not named .spv."
                )
            if defines:
                raise ArgumentError(
                    f"{name}: defines apply to GLSL, and this is SPIR-V. Use constants= instead."
                )
        else:
            raise ArgumentError(
                f"Kernel: the source is {shown(source)}, but must be GLSL in a str or SPIR-V in "
                "bytes. For a file, use Kernel.load(path)."
            )
        self._build(name, code, entry, (), constants, local_size, subgroup_size)

    def _build(
        self,
        name: str,
        code: bytes,
        entry_name: str | None,
        earlier: Iterable[tuple[int, bytes]],
        constants: Constants | None,
        local_size: LocalSize | None,
        subgroup_size: int | None,
    ) -> None:
        if len(code) > spirv.MAX_BYTES:
            raise ShaderError(
                f"{name}: the SPIR-V is over the limit of {spirv.MAX_BYTES >> 20} MiB. "
                "Strip its debug information, or split the kernel."
            )
        size = None if local_size is None else workgroup.parse(name, local_size)
        if subgroup_size is not None:
            subgroup_size = workgroup.parse_subgroup(name, subgroup_size)
        with _blaming(name, specialized=bool(constants or size)):
            found = outline.read(code, entry_name, name)
            module, entry = found.module, found.entry
            known = declared(module, {})
            chosen = {} if constants is None else choose(name, known, constants)
            if size is not None:
                spec_ids = Workgroup(module, entry.function).spec_ids()
                for spec_id, n in zip(spec_ids, size, strict=True):
                    if spec_id is not None:
                        packed = choose(name, known, {spec_id: n})[spec_id]
                        if chosen.setdefault(spec_id, packed) != packed:
                            raise ArgumentError(
                                f"{name}: local_size={size} sets constant id {spec_id} to {n}, "
                                "but constants= or another axis gives it another value."
                            )
            specialization = shared_defaults(module) | dict(earlier) | chosen
            if size is not None and (resized := self._resize(name, found, specialization, size)):
                found = outline.read(resized, entry.name, name)
            self._signature = reflect(found, name, specialization, subgroup_size)
        if size is not None and self.local_size != size:
            raise ArgumentError(
                f"{name}: the workgroup size stays {self.local_size}, not {size}. "
                "Declare it as `layout(local_size_x_id = 0) in;`."
            )

    def _resize(
        self,
        name: str,
        found: outline.Outline,
        specialization: Mapping[int, bytes],
        size: Size,
    ) -> bytes | None:
        """New code, if specialization constants have not brought every axis to `size`."""
        group = Workgroup(found.module, found.entry.function)
        old = group.size(evaluate(found.module, specialization))
        fixed = {axis: size[axis] for axis in range(3) if size[axis] != old[axis]}
        if not fixed:
            return None
        if any(map(group.is_derived, fixed)):
            raise ArgumentError(
                f"{name}: the workgroup size {old} is computed from specialization constants, so "
                f"local_size={size} cannot set it. Use constants= instead."
            )
        if self._source is not None and self._source.mentions("gl_WorkGroupSize"):
            # The compiler folds it into other numbers, so only compiling again is right.
            axes = {axis: size[axis] for axis, id_ in enumerate(group.spec_ids()) if id_ is None}
            return glsl.to_spirv(self._source.resized(axes))
        module = Module(found.code)
        resizer, values = Resizer(module, found.entry.function), evaluate(module, specialization)
        if sign := resizer.reliance(values, list(fixed), maybe_folded=self._source is None):
            raise ArgumentError(
                f"{name}: local_size={size} could give wrong results: the workgroup size is fixed "
                f"at {old}, and the code {sign}. Declare `layout(local_size_x_id = 0) in;` and "
                "use gl_WorkGroupSize."
            )
        return resizer.patched(fixed)


@contextlib.contextmanager
def _blaming(name: str, specialized: bool) -> Iterator[None]:
    """Turn the readers' errors, which do not know the kernel's name, into public ones."""
    try:
        yield
    except Damaged as damage:
        raise ShaderError(
            f"{name}: the SPIR-V is truncated or damaged: {damage}. Compile it again."
        ) from None
    except BadLength as length:
        raise (ArgumentError if specialized else ShaderError)(
            f"{name}: an array's length comes to {length}, but must be at least 1. "
            "Choose other values with constants=."
        ) from None


def _folders(name: str, include: StrPath | Iterable[StrPath]) -> list[Path]:
    try:
        folders = [include] if isinstance(include, str | os.PathLike) else include
        return [Path(folder) for folder in folders]
    except TypeError:
        raise ArgumentError(f"{name}: include must list folders, not {include!r}.") from None

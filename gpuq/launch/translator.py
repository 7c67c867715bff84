"""A Python kernel's parameters: what a call may give for them, and the shader that it then gets."""

from __future__ import annotations

import struct
import weakref
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuq._errors import ArgumentError, UnsupportedError
from gpuq._wording import KEYWORD_HABITS, instead, shown
from gpuq.compiler.builder import Target
from gpuq.compiler.grid import GridForm
from gpuq.compiler.source import MISSING, Function, Watch
from gpuq.compiler.translate import (
    USUAL_LENGTH,
    Argument,
    ArrayArgument,
    Fixed,
    NumberArgument,
    Settings,
    Translation,
    translate,
)
from gpuq.data.buffer import Buffer
from gpuq.data.checks import not_an_array
from gpuq.device.commands import MAX_PUSH_BYTES
from gpuq.device.features import enabled_features
from gpuq.device.info import DeviceInfo
from gpuq.kernel.build import build_signature
from gpuq.kernel.reflect import DISPATCH_KEYWORDS
from gpuq.kernel.scalars import number_kind
from gpuq.launch.grids import ROW_BITS, GridLayout, lay_out
from gpuq.launch.plan import Plan
from gpuq.launch.views import CONTIGUOUS, ROWS, layout_of
from gpuq.memory.raw import native

if TYPE_CHECKING:
    from gpuq.scheduler.core.device import DeviceState

# An int that is past int32 gets a translation for the first of these that holds it.
_LARGE = (
    (1 << 31, (1 << 32) - 1),
    (1 << 32, (1 << 63) - 1),
    (1 << 63, (1 << 64) - 1),
    (-1 << 63, (-1 << 31) - 1),
)
_ANY_DEVICE = Target(frozenset({"shaderFloat64", "shaderInt64"}), 128, 0, True, ())
_targets: dict[int, tuple[weakref.ref[DeviceInfo], Target]] = {}


class Choice(NamedTuple):
    """A constant that `specialize` or `tune` has fixed."""

    value: Any
    tuned_from: Any = MISSING
    """What `tune` was given for it. Its kernel takes the same arguments, and so takes that too."""

    def copied(self, copy: Callable[[Any], Any]) -> Choice:
        return Choice(*[copy(each) for each in self if each is not MISSING])


class Translator:
    def __init__(
        self,
        function: Function,
        name: str,
        constants: frozenset[str],
        chosen: Mapping[str, Choice],
        local_size: int | tuple[int, ...] | None,
        checked: bool,
    ) -> None:
        self.function = function
        self.name = name
        self.constants = constants
        self.chosen = chosen
        self.local_size = local_size
        self.checked = checked
        self.row_bits = ROW_BITS  # of a workgroup whose shape gpuq chooses
        given = function.signature.parameters
        self.parameters = list(given)
        self.positional = sum(each.kind != each.KEYWORD_ONLY for each in given.values())
        self.positions = {
            each.name + "_" * (each.name in DISPATCH_KEYWORDS): position
            for position, each in enumerate(given.values())
        }
        self.defaults = [function.defaults.get(each, MISSING) for each in given]

    def arrange(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if len(args) > self.positional:
            way_out = " The grid goes by keyword, as threads=."
            raise self._wrong(f"got {len(args)} arguments by position", way_out)
        values = [*args] + [MISSING] * (len(self.parameters) - len(args))
        for key, value in named.items():
            if key not in self.positions:
                way_out = instead(key, [*self.positions, *DISPATCH_KEYWORDS], KEYWORD_HABITS)
                raise self._wrong(f"has no argument '{key}'", way_out)
            if self.positions[key] < len(args):
                raise self._wrong(f"got '{key}' twice")
            values[self.positions[key]] = value
        for position, name in enumerate(self.parameters):
            value, choice = values[position], self.chosen.get(name)
            if choice is None:
                values[position] = self.defaults[position] if value is MISSING else value
                continue
            allowed = [self.key_of(position, each) for each in choice if each is not MISSING]
            if value is not MISSING and self.key_of(position, value) not in allowed:
                raise ArgumentError(
                    f"{self.name}: '{name}' is {shown(value)}, but this kernel has it fixed at "
                    f"{choice.value!r}. Leave it out, or use the kernel that this was made from."
                )
            values[position] = choice.value
        if missing := [key for key, at in self.positions.items() if values[at] is MISSING]:
            raise self._wrong(f"is missing {', '.join(map(repr, missing))}")
        return tuple(values)

    def key_of(self, position: int, value: Any) -> Hashable:
        """For what is fixed at translation. Equal values of different types differ."""
        if isinstance(value, tuple):
            return tuple, *[self.key_of(position, each) for each in value]
        if isinstance(value, float | np.generic):
            return type(value).__name__, repr(value)
        if isinstance(value, FunctionType) and not (
            value.__closure__ or value.__defaults__ or value.__kwdefaults__
        ):
            return value.__code__, id(value.__globals__)  # a lambda is made anew at each call
        if isinstance(value, np.dtype):
            return np.dtype, value.str, value.name
        if (
            value is None
            or isinstance(value, int | str | ModuleType)
            or (callable(value) and isinstance(value, Hashable))
        ):
            return type(value), value
        raise ArgumentError(
            f"{self._label(position)} is {shown(value)}, but a lang.Const must be a number, a "
            "string, None, a dtype, a function, or a tuple of them. For an array, drop the "
            "annotation."
        )

    def note(self, position: int, value: Any, values: list[Any]) -> Hashable:
        """For an argument of any rarer kind: add its numbers to `values`, and give its key."""
        argument = self._argument(position, value)
        if isinstance(argument, Fixed):
            return self.key_of(position, value)
        assert isinstance(argument, NumberArgument)
        if argument.bounds is not None:
            values += [value & 0xFFFFFFFF, value >> 32 & 0xFFFFFFFF]
        else:
            real = isinstance(value, float) or number_kind(np.asarray(value).dtype) == "f"
            values.append(float(value) if real else int(value))
        return str(argument.kind), argument.bounds

    def grid(self, threads: Any, groups: Any, device: DeviceState) -> GridLayout:
        limits = device.info.limits
        return lay_out(self.name, threads, groups, self.local_size, limits, self.row_bits)

    def conditions(self, device: DeviceState | None) -> tuple[Target, bool]:
        """What a translation depends on of a device, and whether its scheduler debugs."""
        return (
            (_ANY_DEVICE, False)
            if device is None
            else (_target(device.info), device.monitor.options.debug)
        )

    def translate(
        self,
        args: tuple[Any, ...],
        form: GridForm,
        device: DeviceState | None,
        aliased: bool,
        watch: Watch,
    ) -> tuple[Plan, Translation]:
        arguments = {name: self._argument(at, args[at]) for at, name in enumerate(self.parameters)}
        target, debug = self.conditions(device)
        settings = Settings(self.checked or debug, debug, aliased)
        try:
            made = translate(self.function, self.name, arguments, form, target, settings, watch)
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.name}: {device} {error}") from None
        signature = build_signature(self.name, None, made.code, None, (), None, None, None)
        return Plan(signature, None, made.reporter, True), made

    def pack(self, packer: struct.Struct, values: list[Any]) -> bytes:
        try:
            return packer.pack(*values)
        except OverflowError:
            raise ArgumentError(
                f"{self.name}: an argument is too large for float32. Pass np.float64(value)."
            ) from None

    def _argument(self, position: int, value: Any) -> Argument:
        label = self._label(position)
        if self.parameters[position] in self.constants:
            return Fixed(value)
        if isinstance(value, Buffer | np.ndarray | np.generic):
            if not number_kind(value.dtype):
                raise ArgumentError(
                    f"{label} is {value.dtype}, but a Python kernel takes bool, the integers, "
                    "float16, bfloat16, float32 and float64. Pass a .view() of it as one of those, "
                    "or convert it with numpy."
                )
            dtype = native(value.dtype)
            if isinstance(value, np.generic):
                return NumberArgument(dtype)
            usual = all(0 < each <= USUAL_LENGTH for each in value.shape)
            layout = layout_of(value) if isinstance(value, Buffer) else CONTIGUOUS
            return ArrayArgument(dtype, value.ndim, usual, layout != CONTIGUOUS, layout == ROWS)
        if isinstance(value, bool | float):
            return NumberArgument(bool if isinstance(value, bool) else float)
        if isinstance(value, int):
            bounds = next((each for each in _LARGE if each[0] <= value <= each[1]), None)
            if bounds is None and value.bit_length() > 32:
                raise ArgumentError(f"{label} is {shown(value)}, past 64 bits. Pass a float.")
            return NumberArgument(int, bounds)
        if value is None or isinstance(value, np.dtype) or callable(value):
            return Fixed(value)
        if isinstance(value, str | tuple):
            raise ArgumentError(
                f"{label} is {shown(value)}, which must be fixed at translation. Annotate the "
                "parameter with lang.Const, or pass its numbers one by one, or as an array."
            )
        raise not_an_array(label, value, "a Buffer, a numpy array or a number")

    def _label(self, position: int) -> str:
        return f"{self.name}: '{self.parameters[position]}'"

    def _wrong(self, what: str, way_out: str = "") -> ArgumentError:
        takes = ", ".join(self.positions) or "no arguments"
        return ArgumentError(f"{self.name} {what}. It takes: {takes}.{way_out}")


def _target(info: DeviceInfo) -> Target:
    """By the record's identity, since to hash one takes far longer than a dispatch."""
    key = id(info)
    if key not in _targets:
        subgroups = info.subgroups
        least = (
            min(subgroups.sizes or (1,))
            if {"basic", "arithmetic"} <= {*subgroups.operations}
            else 0
        )
        push_bytes = min(info.limits.max_push_bytes, MAX_PUSH_BYTES)
        exact = info.kind == "software"
        target = Target(enabled_features(info), push_bytes, least, exact, info.special_floats)
        _targets[key] = weakref.ref(info, lambda _: _targets.pop(key, None)), target
    return _targets[key][1]

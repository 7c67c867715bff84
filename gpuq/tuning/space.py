"""The variants of one kernel that `tune` considers, each under a name that says what it is."""

from __future__ import annotations

import itertools
import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.device.info import DeviceInfo
from gpuq.kernel import workgroup
from gpuq.kernel.constants import choose
from gpuq.kernel.workgroup import Size
from gpuq.launch.kernel import Kernel
from gpuq.tuning import safety
from gpuq.tuning.search import MOST_CANDIDATES
from gpuq.tuning.variant import Variant

GIVEN = "as given"
# Enough for every shape of power-of-two workgroup in two dimensions.
_MOST_GUESSES = 64
_LARGEST_GUESS = 1024
# Where only some guesses fit, those near this many threads are kept.
_USUAL_THREADS = 256


class Setting(NamedTuple):
    size: Size | None
    constants: dict[Any, object]
    defines: dict[str, object]

    def __str__(self) -> str:
        """Stored results know a variant by this."""
        parts = [] if self.size is None else ["local_size={}x{}x{}".format(*self.size)]
        parts += [f"{name}={value}" for name, value in self.constants.items()]
        parts += [f"-D{name}={value}" for name, value in self.defines.items()]
        return " ".join(parts) or GIVEN


class Space:
    """Making one checks the caller's lists, and compiles nothing."""

    def __init__(
        self, given: Variant, info: DeviceInfo, local_sizes: Any, constants: Any, defines: Any
    ) -> None:
        kernel = given.kernel
        self._given, self._info = given, info
        self._listed = local_sizes is not None
        self._built = {GIVEN: given}
        constants = lists(kernel, "constants", constants)
        defines = lists(kernel, "defines", defines)
        others = math.prod(map(len, [*constants.values(), *defines.values()]))
        sizes = items(kernel, "local_sizes", local_sizes) if self._listed else []
        if others * max(len(sizes), 1) > MOST_CANDIDATES:
            raise too_many(kernel, f"the lists make {others * max(len(sizes), 1)} combinations")
        _check_constants(kernel, constants)
        _check_defines(kernel, defines)

        choices: list[Size | None] = [workgroup.parse(kernel.name, size) for size in sizes]
        if not self._listed:
            choices = [None] if constants or defines else []
            if not _sets_size(given, constants, defines):
                room = min(_MOST_GUESSES, MOST_CANDIDATES // others - len(choices))
                choices += guesses(given, info)[:room]
        settings = [
            Setting(size, chosen, defined)
            for defined in combinations(defines)
            for chosen in combinations(constants)
            for size in choices or [None]
        ]
        self.settings = {str(each): each for each in [Setting(None, {}, {}), *settings]}

    def variant(self, name: str) -> Variant:
        """Raises if it does not compile, or is not safe to run."""
        if name not in self._built:
            self._built[name] = self._build(self.settings[name])
        return self._built[name]

    def _build(self, setting: Setting) -> Variant:
        given = self._given
        kernel = given.kernel._redefined(setting.defines) if setting.defines else given.kernel
        if kernel._signature.labels != given.kernel._signature.labels:
            raise ArgumentError("it takes other arguments than the kernel as given.")
        if setting.size is not None:
            plain = kernel.specialize(setting.constants)
            safety.check_resize(Variant(plain, given.args, given.threads), setting.size)
        kernel = kernel.specialize(setting.constants, local_size=setting.size)
        variant = Variant(kernel, given.args, given.threads)
        safety.check_lengths(variant)
        safety.check_shared(given, variant, listed=self._listed or setting.size is None)
        safety.check_unconfined(given, variant, self._info)
        return variant


def guesses(given: Variant, info: DeviceInfo) -> list[Size]:
    """Workgroup sizes to try, the likeliest first: powers of two, along the axes of the grid."""
    limits, old, extent = info.limits, given.kernel.local_size, given.extent
    free = [axis for axis in safety.free_axes(given) if extent[axis] > 1]
    if not free:
        return []
    options = [[width] for width in old]
    for axis in free:
        widest = min(limits.max_local_size[axis], _LARGEST_GUESS, 2 * extent[axis] - 1)
        options[axis] = [1 << power for power in range(widest.bit_length())]
    most = min(limits.max_local_threads, _LARGEST_GUESS)
    # A workgroup that is less than a subgroup leaves lanes idle.
    least = min(given.kernel.subgroup_size or info.subgroups.size, math.prod(map(max, options)))
    ids = given.traits.size_ids
    tied = [(a, b) for a, b in ((0, 1), (0, 2), (1, 2)) if ids[a] is not None and ids[a] == ids[b]]
    sizes = [
        size
        for size in itertools.product(options[0], options[1], options[2])
        if least <= math.prod(size) <= most and all(size[a] == size[b] for a, b in tied)
    ]

    def rank(size: Size) -> tuple[float, int]:
        """Powers of four along y and z go first, so that a few guesses still span all shapes."""
        between = sum(width.bit_length() % 2 == 0 for width in size[1:])
        return abs(math.log2(math.prod(size) / _USUAL_THREADS)) + 2 * between, -size[0]

    return sorted(sizes, key=rank)


def _sets_size(given: Variant, constants: Mapping[Any, object], defines: Iterable[str]) -> bool:
    """Whether the listed values choose the workgroup size themselves."""
    kernel = given.kernel
    ids = {each.id for each in kernel.constants if each.name in constants or each.id in constants}
    text = "".join(kernel._source.texts) if kernel._source else ""
    sizes = " ".join(re.findall(r"local_size_[xyz]\s*=([^,;]*)", text))
    words = {*re.findall(r"\w+", sizes)}
    return not ids.isdisjoint(given.traits.size_ids) or not words.isdisjoint(defines)


def combinations(values_of: Mapping[Any, list[object]]) -> list[dict[Any, object]]:
    return [
        dict(zip(values_of, values, strict=True))
        for values in itertools.product(*values_of.values())
    ]


def lists(kernel: Kernel, keyword: str, given: Any) -> dict[Any, list[object]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ArgumentError(
            f"{kernel.name}: {keyword} is {reprlib.repr(given)}, but must be a dict of lists by "
            'name, such as {"TILE": [8, 16]}.'
        )
    found = {}
    for name in sorted(given, key=str):
        found[name] = items(kernel, f"{keyword}[{name!r}]", given[name])
        if not found[name]:
            raise ArgumentError(
                f"{kernel.name}: {keyword}[{name!r}] is empty. List a value, or leave it out."
            )
    return found


def items(kernel: Kernel, label: str, given: Any) -> list[object]:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        shown = reprlib.repr(given)
        raise ArgumentError(
            f"{kernel.name}: {label} is {shown}, but must list the values to try, as [{shown}]."
        )
    values = list(itertools.islice(given, MOST_CANDIDATES + 1))
    if len(values) > MOST_CANDIDATES:
        raise too_many(kernel, f"{label} has more than {MOST_CANDIDATES} values")
    return values


def too_many(kernel: Kernel, what: str) -> ArgumentError:
    return ArgumentError(
        f"{kernel.name}: {what}, but tune tries at most {MOST_CANDIDATES}. List fewer values, or "
        "tune some first, and then the rest on the kernel that it returns."
    )


def _check_constants(kernel: Kernel, constants: Mapping[Any, list[object]]) -> None:
    for name, values in constants.items():
        for value in values:
            choose(kernel.name, list(kernel.constants), {name: value})


def _check_defines(kernel: Kernel, defines: Mapping[str, list[object]]) -> None:
    source = kernel._source
    for name, values in defines.items():
        if source is None:
            raise ArgumentError(
                f"{kernel.name}: defines apply to GLSL, and this is SPIR-V. Use constants= instead."
            )
        for value in values:
            source.redefined({name: value})
        if not source.mentions(name.partition("(")[0]):
            raise ArgumentError(
                f"{kernel.name}: defines lists {name!r}, which the source never mentions. "
                "Check its spelling."
            )

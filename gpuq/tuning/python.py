"""The variants of a Python kernel: its workgroup sizes, and values for its `lang.Const` parameters.

None needs vetting, since a translated kernel cannot leave its arrays, and one that tries fails.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.compiler.source import MISSING
from gpuq.data.buffer import Buffer
from gpuq.device.info import DeviceInfo
from gpuq.device.support import check_support
from gpuq.kernel.signature import Signature
from gpuq.launch.grids import counts, shared_out
from gpuq.launch.jit import PythonKernel
from gpuq.launch.translator import Choice
from gpuq.runtime.context import current
from gpuq.runtime.handles import Device, Job
from gpuq.tuning import space
from gpuq.tuning.search import MOST_CANDIDATES
from gpuq.tuning.store import size_class
from gpuq.tuning.trial import Trial, trial
from gpuq.tuning.variant import Use, Variant

_THREADS = (256, 128, 512, 64, 1024)  # the likeliest first
_ROW_BITS = (5, 7, 3, 10)


@dataclasses.dataclass(frozen=True, eq=False)
class PythonVariant(Variant):
    kernel: PythonKernel
    device: Device

    @functools.cached_property
    def translated(self) -> Any:
        lowering = self.kernel._lowering()
        return lowering.translate(current(), self._named(self.args), self.threads, self.device)

    @property
    def signature(self) -> Signature:
        return cast("Signature", self.translated.plan.signature)

    @property
    def divisible(self) -> bool:
        return not self.translated.sees_grid

    @property
    def extent(self) -> Any:
        return counts(self.kernel.name, "threads", self.threads)

    def uses(self) -> Iterator[Use]:
        arrays = [
            (at, each) for at, each in enumerate(self.args) if isinstance(each, Buffer | np.ndarray)
        ]
        for (position, data), binding in zip(arrays, self.signature.bindings, strict=False):
            if binding.access != "none":
                yield Use(position, None, binding.name, data, binding, "write" in binding.access)

    def repeats(self, other: Variant) -> bool:
        return self.signature.key == other.signature.key

    def check(self, info: DeviceInfo) -> None:
        check_support(info, self.signature)

    def prepare(self, device: Device) -> Job[None]:
        return self.kernel.prepare(threads=self.threads, device=device, **self._named(self.args))

    def start(self, args: tuple[Any, ...], threads: tuple[int, ...], device: Device) -> Trial:
        grid = threads if isinstance(self.threads, tuple) else threads[0]
        return trial(self.kernel, (), grid, device, self._named(args))

    def _named(self, args: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self.kernel._lowering().translator.positions, args, strict=True))


class PythonSpace:
    """As `Space`. A constant that the call leaves out starts as the first value listed for it."""

    def __init__(
        self,
        kernel: PythonKernel,
        args: tuple[Any, ...],
        named: dict[str, Any],
        threads: Any,
        local_sizes: Any,
        constants: Any,
    ) -> None:
        name, translator = kernel.name, kernel._lowering().translator
        lists = space.lists(kernel, "constants", constants)
        for constant, values in lists.items():
            for value in values:
                kernel.specialize({constant: value})
        left_out = {
            constant: values[0]
            for constant, values in lists.items()
            if (at := translator.parameters.index(constant)) >= len(args)
            and translator.defaults[at] is MISSING
            and constant not in (*kernel._chosen, *[each.removesuffix("_") for each in named])
        }
        kernel = kernel.specialize(left_out) if left_out else kernel
        args, extents = kernel._lowering().arrange(args, named), counts(name, "threads", threads, 1)
        threads = extents if hasattr(threads, "__len__") else extents[0]
        self.device = (
            kernel._lowering()
            .lower(
                current(),
                (),
                dict(zip(translator.positions, args, strict=True)),
                threads,
                None,
                None,
            )[-1]
            .handle
        )
        self.given = given = PythonVariant(kernel, args, threads, self.device)
        self._built = {space.GIVEN: given}

        others = math.prod(map(len, lists.values()))
        sizes: list[Any] = (
            [] if local_sizes is None else space.items(kernel, "local_sizes", local_sizes)
        )
        if others * max(len(sizes), 1) > MOST_CANDIDATES:
            raise space.too_many(
                kernel, f"the lists make {others * max(len(sizes), 1)} combinations"
            )
        sizes = [kernel.specialize(local_size=size).local_size for size in sizes]
        if local_sizes is None and not given.translated.cooperates:
            sizes = [None, *_guesses(extents, self.device.info)][: MOST_CANDIDATES // others]
        self.settings: dict[str, tuple[Any, Mapping[str, object]]] = {space.GIVEN: (None, {})}
        for chosen, size in itertools.product(space.combinations(lists), sizes or [None]):
            parts = [f"{constant}={_spelt(value)}" for constant, value in chosen.items()]
            label = " ".join([f"local_size={size}"] * (size is not None) + parts) or space.GIVEN
            if (
                label != space.GIVEN
                and self.settings.setdefault(label, (size, chosen))[1] is not chosen
            ):
                raise ArgumentError(f"{name}: two of the values listed are both called {label}.")

    @property
    def key(self) -> str:
        given = self.given
        parts = [
            given.translated.digest,
            *given.kernel._function.source.lines,
            *sorted(self.settings),
        ]
        digest = hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:32]
        nbytes = sum(use.data.nbytes for use in given.uses())
        return f"tune {digest} threads={size_class(*given.extent)} bytes={size_class(nbytes)}"

    def variant(self, name: str) -> PythonVariant:
        if name not in self._built:
            given, (size, chosen) = self.given, self.settings[name]
            old = dict(zip(given.kernel._function.signature.parameters, given.args, strict=True))
            kernel = given.kernel._with({k: Choice(v, old[k]) for k, v in chosen.items()}, size)
            args = tuple((old | dict(chosen)).values())
            self._built[name] = PythonVariant(kernel, args, given.threads, self.device)
        return self._built[name]


def _guesses(extents: tuple[int, ...], info: DeviceInfo) -> list[tuple[int, ...]]:
    most = min(info.limits.max_local_threads, info.limits.max_local_size[0])
    logs = [shared_out(extents, n, bits) for bits in _ROW_BITS for n in _THREADS if n <= most]
    return list(dict.fromkeys([tuple([1 << each for each in size]) for size in logs]))


def _spelt(value: object) -> str:
    """The same in every process."""
    return getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or repr(value)

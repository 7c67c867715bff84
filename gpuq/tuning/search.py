"""From candidates to the fastest that is right: build, probe, check, race and store.

The first candidate is the **reference**. It defines the right output, and its errors are the
caller's. Any other is dropped, and reported, if it cannot be built or run, could run for too long,
or gives another output.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from anyio.to_thread import run_sync

from gpuq._errors import ArgumentError, KernelError, ShaderError, UnsupportedError
from gpuq.memory.raw import Array
from gpuq.runtime.handles import Device
from gpuq.runtime.scope import part_of_scope
from gpuq.tuning import store
from gpuq.tuning.compare import NO_GAP, Gap, gap
from gpuq.tuning.race import race, stages
from gpuq.tuning.report import Report
from gpuq.tuning.scratch import Scratch
from gpuq.tuning.trial import Trial
from gpuq.tuning.variant import Variant

__all__ = ["MOST_CANDIDATES", "Candidates", "Variant", "fastest"]

Candidates = Mapping[str, Callable[[], Variant]]
"""By name. Each is called on a thread, and raises one of `_UNFIT` if it must not be tried."""

# Besides the reference. Drivers take 10 to 100 ms to build each.
MOST_CANDIDATES = 256
# Drivers reset a GPU after about 2 s in one submission.
_LONGEST_SECONDS = 1.0
# A variant first runs on one part in so many of its grid.
_PROBES = (256, 16)
# Where the reference differs from itself, others may differ from it by this many times as much.
_SPREAD_MARGIN = 4
# In tolerances. Past this, an output depends on the order of the threads by more than rounding.
_MOST_SPREAD = 32
_UNFIT = (ShaderError, ArgumentError, UnsupportedError, KernelError)

_Results = list[tuple[str, Array]]


async def fastest(device: Device, key: str, candidates: Candidates, *, title: str) -> str:
    """The name of the best candidate, which is stored under `key` for the next call.

    A stored choice stands if it is among the candidates, has been compared with all of them, and
    fits the device. If it was made at other sizes, its output is checked at these first.
    """
    if not 0 < len(candidates) <= MOST_CANDIDATES + 1:
        raise ArgumentError(
            f"{title}: there are {len(candidates)} candidates, but tuning takes 1 to "
            f"{MOST_CANDIDATES + 1}. List fewer."
        )
    first = next(iter(candidates))
    case, stored = await run_sync(_recall, device, key, candidates)
    if stored is not None:
        if stored.choice == first or stored.checked == case:
            return stored.choice
        pair = {name: candidates[name] for name in (first, stored.choice)}
        async with _searching(device, pair, title) as search:
            right = stored.choice in await search.qualify(probes=())
        if right:
            if search.telling:
                await run_sync(store.save, device, key, replace(stored, checked=case))
            return stored.choice

    async with _searching(device, candidates, title) as search:
        times = await search.qualify(_PROBES)
        if not times:
            return first
        choice, seconds = await race(times, search.measure, search.report.tick)
    result = store.Result(choice, seconds, tuple(candidates), case if search.telling else "")
    await run_sync(store.save, device, key, result)
    return choice


def _recall(device: Device, key: str, candidates: Candidates) -> tuple[str, store.Result | None]:
    """What stands for the call's exact sizes, and the stored result if it may be used."""
    reference = next(iter(candidates.values()))()
    reference.check(device.info)
    sizes: list[object] = [reference.extent]
    sizes += [(use.label, use.data.shape, use.data.dtype.str) for use in reference.uses()]
    sizes += _integers(reference.args)
    case = hashlib.sha256(repr(sizes).encode()).hexdigest()[:16]
    stored = store.reload(device, key)
    if stored and stored.choice in candidates and candidates.keys() <= {*stored.candidates}:
        with contextlib.suppress(*_UNFIT):
            candidates[stored.choice]().check(device.info)
            return case, stored
    return case, None


def _integers(value: Any) -> Iterator[int | bytes]:
    """Any of them may be a length. Floats are left out, since they are not."""
    if isinstance(value, int | np.integer):
        yield int(value)
    elif isinstance(value, bytes | bytearray):
        yield bytes(value)
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _integers(each)


@contextlib.asynccontextmanager
async def _searching(device: Device, candidates: Candidates, title: str) -> AsyncIterator[_Search]:
    """After an error or a cancellation, the scope drops all that has not been sent."""
    await run_sync(device._state.open)
    report = await run_sync(Report, title, 2 * len(candidates) + stages(len(candidates)))
    search = _Search(device, candidates, report)
    try:
        async with part_of_scope("tune"):
            yield search
    finally:
        search.scratch.free()
        report.close()


class _Search:
    def __init__(self, device: Device, candidates: Candidates, report: Report) -> None:
        self.device = device
        self.candidates = candidates
        self.report = report
        self.first = next(iter(candidates))
        self.variants: dict[str, Variant] = {}
        self.scratch = Scratch(device)
        self.telling = True  # whether the data could show a variant to be wrong

    async def qualify(self, probes: Sequence[int]) -> dict[str, float]:
        """A first time for each variant that is right. Empty if there is no telling which are."""
        await self._build()
        await self.scratch.load(self.variants.values())
        self.scratch.restore(poison=True)
        before = await self.scratch.results()
        seconds, expected = await self._outcome(self.first)
        self.telling = await run_sync(_tells, before, expected)
        again, repeated = await self._outcome(self.first)
        spread = await run_sync(_worst, expected, repeated, before)
        del repeated
        if spread.size > _MOST_SPREAD:
            self.report.warn(
                f"it stays as it is, since two runs of it differ: {spread.where}. So no variant "
                "can be checked. Make its output independent of the order of its threads."
            )
            return {}
        if not self.telling and len(self.variants) > 1:
            self.report.warn(
                "on these arguments it changes nothing, or gives only zeros, so a wrong variant "
                "could go unnoticed. Tune with data like the real thing."
            )
        times = {self.first: min(seconds, again)}
        scales = await self._scales(probes, times[self.first])
        self.report.tick()

        for name in list(self.variants)[1:]:
            with self._trying(name):
                await self._probe(name, scales, max(_LONGEST_SECONDS, times[self.first]))
                seconds, actual = await self._outcome(name)
                worst = await run_sync(_worst, expected, actual, before)
                if worst.size > max(1, _SPREAD_MARGIN * spread.size):
                    self.report.drop(name, f"its output differs: {worst.where}.")
                else:
                    times[name] = seconds
            self.report.tick()
        return times

    async def measure(self, names: Sequence[str]) -> list[float]:
        """They are queued together, so that the GPU does not idle between them."""
        jobs = [self._start(name) for name in names]
        return [await job.seconds() for job in jobs]

    async def _build(self) -> None:
        builds = {}
        for name in self.candidates:
            with self._trying(name):
                variant = await run_sync(self._make, name)
                if not any(map(variant.repeats, self.variants.values())):
                    builds[name] = variant.prepare(self.device)
                    self.variants[name] = variant
            self.report.tick()
        for name, job in builds.items():
            with self._trying(name):
                await job

    def _make(self, name: str) -> Variant:
        variant = self.candidates[name]()
        variant.check(self.device.info)
        _ = variant.traits
        return variant

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except _UNFIT as error:
            if name == self.first:
                raise
            self.variants.pop(name, None)
            self.report.drop(name, str(error))

    async def _scales(self, probes: Sequence[int], whole: float) -> dict[int, float]:
        """How many times longer the whole grid takes than each part. A part may not fill a GPU."""
        scales = {}
        for part in probes if self.variants[self.first].divisible else ():
            seconds = min([await self._start(self.first, part).seconds() for _ in range(2)])
            scales[part] = min(part, whole / seconds) if seconds else part
        return scales

    async def _probe(self, name: str, scales: Mapping[int, float], limit: float) -> None:
        """Raise if parts of its grid show that the whole would take over `limit` seconds."""
        for part, scale in scales.items() if self.variants[name].divisible else ():
            for _ in range(2):  # a first run may include the driver's own work
                expected = scale * await self._start(name, part).seconds()
                if expected <= limit:
                    break
            else:
                raise UnsupportedError(
                    f"it would take about {expected:.1f} s, which could get the GPU reset."
                )

    async def _outcome(self, name: str) -> tuple[float, _Results]:
        seconds = await self._start(name, poison=True).seconds()
        return seconds, await self.scratch.results()

    def _start(self, name: str, part: int = 1, *, poison: bool = False) -> Trial:
        variant = self.variants[name]
        threads = list(variant.extent)
        if threads:
            axis = threads.index(max(threads))
            threads[axis] = -(-threads[axis] // part)
        self.scratch.restore(poison=poison)
        args = self.scratch.arguments(variant)
        return variant.start(args, tuple(threads), self.device)


def _tells(before: _Results, after: _Results) -> bool:
    nonzero = any(array.reshape(-1).view(np.uint8).any() for _, array in after)
    return nonzero and _worst(after, before, after).size > 0


def _worst(expected: _Results, actual: _Results, before: _Results) -> Gap:
    outputs = zip(expected, actual, before, strict=True)
    gaps = [gap(label, old, new, held) for (label, old), (_, new), (_, held) in outputs]
    return max(gaps, default=NO_GAP)

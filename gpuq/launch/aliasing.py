"""Arguments that share bytes. One that is bound through a copy misses the others' writes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuq._errors import ArgumentError
from gpuq.data.buffer import Buffer
from gpuq.data.overlaps import overlapping
from gpuq.launch.plan import Parameter, Plan
from gpuq.memory.borrows import ArrayBorrow
from gpuq.scheduler.jobs.operands import Access, Span


class _Use(NamedTuple):
    span: Span
    name: str
    writes: bool
    copied: bool


def check_copies(
    plan: Plan,
    args: tuple[Any, ...],
    unbound: list[tuple[Span, Access]] | None,
    copied: set[Parameter],
) -> None:
    """Refuse a copied view that overlaps another argument, if either is written."""
    uses = [
        _Use(args[each.position]._span, each.name, each.access.writes, each in copied)
        for each in plan.parameters
        if each.access is not None and isinstance(args[each.position], Buffer)
    ]
    if unbound and plan.signature.address_access != "none":
        uses += [
            _Use(span, "a buffer that is not bound", how.writes, False) for span, how in unbound
        ]
    # In order of their starts, a use that overlaps any earlier one of some kind also overlaps the
    # one of that kind which reaches furthest.
    furthest: dict[object, dict[tuple[bool, bool], _Use]] = {}
    for use in sorted(uses, key=lambda each: each.span.lo):
        earlier = furthest.setdefault(use.span.resource, {})
        for other in earlier.values():
            conflict = (use.writes or other.writes) and use.span.overlaps(other.span)
            if conflict and (use.copied or other.copied):
                first, second = (other, use) if other.copied else (use, other)
                raise ArgumentError(
                    f"{plan.name}: {first.name} and {second.name} overlap and one is written, but "
                    f"the device cannot bind the first in place (at byte {first.span.lo}), so it "
                    "would be copied. Start the view at a multiple of 256 bytes, or pass the whole "
                    "buffer and an offset."
                )
        kind = use.writes, use.copied
        if kind not in earlier or earlier[kind].span.hi < use.span.hi:
            earlier[kind] = use


def neighbours(parameters: list[Parameter], args: tuple[Any, ...]) -> dict[int, list[Parameter]]:
    """For each array's position, the parameters whose arrays lie near enough to overlap it."""
    arrays = [each for each in parameters if isinstance(args[each.position], np.ndarray)]
    borrows = {each: ArrayBorrow(args[each.position], False, each.label, None) for each in arrays}
    groups = overlapping(arrays, lambda each: (borrows[each].lo, borrows[each].hi))
    return {each.position: group for _, _, group in groups for each in group}

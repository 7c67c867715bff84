"""Finds the fastest of some contestants from noisy times, by successive halving.

A GPU's speed drifts, as its clocks rise from idle and other work comes and goes. So contestants
run in interleaved rounds, and are compared only on times from the same stage.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence

Measure = Callable[[Sequence[str]], Awaitable[Sequence[float]]]
"""Runs the named contestants once each, in that order, and gives their seconds."""

# A stage ends after this much GPU time, or this many runs where each is short. With fewer
# contestants, each gets more runs.
_STAGE_SECONDS = 0.05
_STAGE_RUNS = 96
# The fewest times whose median survives an outlier.
_LEAST_ROUNDS = 3
# Clocks and caches cannot explain such a gap, so it needs no more runs.
_HOPELESS_RATIO = 4
_HOPELESS_GAP = 0.005


def stages(contestants: int) -> int:
    """The most that a race has, with its warm-up."""
    return 1 + (contestants - 1).bit_length()


async def race(
    first: Mapping[str, float], measure: Measure, tick: Callable[[], object]
) -> tuple[str, float]:
    """The winner and its time. `first` has one time for each. `tick` is called after each stage."""
    times = dict(first)
    if len(times) > 1:
        warm_up = await _stage(list(times), measure, 1)
        best = {name: min(times[name], *warm_up[name]) for name in times}
        lead = min(best.values())
        cut = max(lead * _HOPELESS_RATIO, lead + _HOPELESS_GAP)
        times = {name: time for name, time in best.items() if time <= cut}
        tick()
    while len(times) > 1:
        samples = await _stage(list(times), measure, _LEAST_ROUNDS)
        medians = {name: sorted(each)[(len(each) - 1) // 2] for name, each in samples.items()}
        ranked = sorted(medians, key=medians.__getitem__)
        times = {name: medians[name] for name in ranked[: math.ceil(len(ranked) / 2)]}
        tick()
    return times.popitem()


async def _stage(names: list[str], measure: Measure, least: int) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in names}
    rounds, spent = 0, 0.0
    while rounds < least or (spent < _STAGE_SECONDS and rounds * len(names) < _STAGE_RUNS):
        # There and back, so that a steady drift favours nobody.
        order = names[::-1] if rounds % 2 else names
        for name, seconds in zip(order, await measure(order), strict=True):
            samples[name].append(seconds)
            spent += seconds
        rounds += 1
    return samples

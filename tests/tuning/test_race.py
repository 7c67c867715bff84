"""The choice of a winner, from made-up times."""

import random
from collections import Counter

import pytest

from gpuq.tuning.race import race, stages


async def run(costs, disturb=lambda seconds, runs: seconds):
    """The winner, its time, how often each ran, and the stages."""
    runs, ticks = Counter(), []

    async def measure(names):
        times = []
        for name in names:
            runs[name] += 1
            times.append(disturb(costs[name], runs.total()))
        return times

    first = dict(zip(costs, await measure(list(costs)), strict=True))
    return *await race(first, measure, lambda: ticks.append(1)), runs, len(ticks)


def field(count, seed, unit=1e-4):
    """Each is 6% slower than the one before."""
    order = random.Random(seed).sample(range(count), count)
    return {str(rank): unit * 1.06**rank for rank in order}


@pytest.mark.parametrize("count", [1, 2, 3, 7, 64, 257])
async def test_the_fastest_wins_in_linear_work(count):
    winner, seconds, runs, ticks = await run(field(count, 0, 1e-9))
    assert (winner, seconds) == ("0", 1e-9)
    assert ticks == (stages(count) if count > 1 else 0)
    assert runs.total() <= 10 * count + 100 * ticks


@pytest.mark.parametrize("seed", range(20))
async def test_noise_spikes_and_rising_clocks_do_not_decide(seed):
    noise = random.Random(seed)

    def disturb(seconds, runs):
        idle = max(1, 5 - runs / 20)
        return seconds * idle * noise.uniform(1, 1.05) * (10 if noise.random() < 0.05 else 1)

    assert (await run(field(24, seed), disturb))[0] == "0"


async def test_one_bad_first_time_is_forgiven():
    costs = {"best": 0.1, "other": 0.11}
    assert (await run(costs, lambda seconds, runs: 5 if runs == 1 else seconds))[0] == "best"


async def test_slow_ones_run_few_times():
    winner, _, runs, _ = await run({"hopeless": 0.9, "near": 0.11, "best": 0.1})
    assert winner == "best" and runs == {"hopeless": 2, "near": 5, "best": 5}

"""Temporaries share memory where their lives do not overlap, and nowhere else."""

import asyncio
import random

import numpy as np
import pytest
from graph.common import OFTEN, add, repeat, used
from support import increment, open_scheduler
from support.common import assign, ramp, same
from support.ledger import Ledger, faults
from support.narrowings import with_several_queues
from support.rig import value

import gpuq
from gpuq import ops

MIB = 1 << 20


def chain(x, y, steps=24):
    for _ in range(steps - 1):
        x, before = gpuq.empty_like(x), x
        assign(before, x)
    assign(x, y)


@pytest.mark.parametrize("logged", [False, True])
def test_a_chain_holds_two_of_its_activations(tmp_path, logged):
    with open_scheduler(log=tmp_path / "log" if logged else None):
        x, y = gpuq.zeros(MIB // 4, "u4"), gpuq.zeros(MIB // 4, "u4")
        with gpuq.record() as graph:
            chain(x, y)
        repeat(graph, 3)
        assert value(y) == 24 and used() <= 4 * MIB
        graph.free()
        assert used() == 2 * MIB


def test_one_functions_graphs_share_theirs():
    with open_scheduler():
        step = gpuq.recorded(chain, by="shape")
        for n in [*range(1, 9), *range(8, 0, -1)]:
            y = gpuq.empty(n * MIB // 16, "u4")
            step(gpuq.zeros(y.size, "u4"), y, 6)
            assert value(y) == 6
        del y
        assert used() <= 4 * MIB


@pytest.mark.parametrize("kind", ["scratch", "unaligned"])
def test_hidden_temporaries_do_not_grow_with_the_steps(kind):
    with open_scheduler():
        x, total, sizes = gpuq.zeros(MIB // 2, "u4"), gpuq.zeros((), "u4"), []
        for steps in (4, 40):
            with gpuq.record() as graph:
                for _ in range(steps):
                    increment(x[1:] if kind == "unaligned" else x)
                    ops.max(x, out=total)
            repeat(graph, 1)
            sizes.append(used())
        assert value(total) == 44 and sizes[1] == sizes[0]


def test_one_that_the_caller_keeps_is_no_temporary(gpu):
    x = gpuq.zeros(MIB // 2, "u4")
    with gpuq.record() as graph:
        kept = gpuq.empty_like(x)
        chain(x, kept, 3)
        view, kept = kept[:4], None
        chain(x, x, 5)
    repeat(graph, 2)
    assert (value(view), value(x)) == (8, 10)


def tangle(seed, x, y):
    """Temporaries of several sizes, whose lives cross at random."""
    rng, live = random.Random(seed), [x]
    for _ in range(16):
        source = rng.choice(live)
        if rng.random() < 0.7:
            made = gpuq.empty(rng.choice([64, 5000, x.size]), "u4")
            gpuq.fill(made, rng.randrange(9))
            count = min(made.size, source.size)
            add(source[:count], made[:count])
            live.append(made)
        elif source is not x:
            add(source, y[: source.size])
            live.remove(source)
    for source in live:
        add(source, y[: source.size])


@pytest.mark.parametrize("queues", [1, 3])
async def test_random_graphs_give_the_plain_calls_results_in_ordered_batches(monkeypatch, queues):
    if queues > 1:
        with_several_queues(monkeypatch)
    with open_scheduler(queues=queues) as scheduler:
        ledger, step = Ledger(scheduler, {}), gpuq.recorded(tangle, by="shape")

        async def client(number):
            priority = ("low", "normal", "high")[number % 3]
            async with gpuq.scope(priority=priority):
                x = gpuq.asarray(ramp(MIB // 8) + number)
                plain, replayed = (gpuq.zeros(x.size, "u4") for _ in range(2))
                step(number % 4, x, replayed)
                await asyncio.sleep(0)
                tangle(number % 4, x, plain)
                same(await gpuq.download(replayed), await gpuq.download(plain))
                assert np.any(await gpuq.download(plain))

        await asyncio.gather(*map(client, range(OFTEN)))
        assert faults(ledger.take()) == []

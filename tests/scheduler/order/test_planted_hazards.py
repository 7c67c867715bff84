"""The checks of order are listening: each fails when the order is taken away."""

import asyncio

import numpy as np
import pytest
from support import VALIDATE, open_scheduler
from support.ledger import (
    COMPUTE,
    HOST,
    HOST_QUEUE,
    MAPPED,
    TRANSFER,
    Copied,
    Ledger,
    Seen,
    Sent,
    Touch,
    faults,
)
from support.programs import SHADERS

import gpuq
from gpuq.device import commands

COUNT = 1024


def run(name, *buffers, **keywords):
    kernel = SHADERS[name].kernel(name)
    return gpuq.dispatch(kernel, *buffers, 1, COUNT, threads=COUNT, **keywords)


PAIRS = {
    "read after write": lambda a, b: (run("stripe", a), run("mirror", a, b)),
    "write after read": lambda a, b: (run("mirror", a, b), run("stripe", a)),
    "write after write": lambda a, b: (run("stripe", a), run("stripe", a)),
    "atomics": lambda a, b: (run("tally", a, b), run("tally", a, b)),
    "fill and kernel": lambda a, b: (gpuq.fill(a, 1), run("mirror", a, b)),
    "kernel and copy": lambda a, b: (run("stripe", a), gpuq.copy(a, out=b)),
    "kernel and download": lambda a, b: (run("stripe", a), gpuq.download(a)),
}


async def repeat(pair):
    """Often enough that, however the jobs are batched, some pair is in flight together."""
    a, b = gpuq.zeros(COUNT, "u4"), gpuq.zeros(COUNT, "u4")
    for _ in range(3):
        for _ in range(10):
            pair(a, b)
        await gpuq.synchronize()


@pytest.fixture(scope="module")
def recorded():
    """The events of each pair, of a buffer that goes to another device, and of a large array."""
    uses = {name: shader.uses for name, shader in SHADERS.items()}
    pairs = {**PAIRS, "move": lambda a, b: (run("stripe", a), run("mirror", a, b, device=1))}
    events = {}
    with open_scheduler(2) as scheduler:
        ledger = Ledger(scheduler, uses)
        for name, pair in pairs.items():
            asyncio.run(repeat(pair))
            events[name] = ledger.take()
        run("tally", *np.zeros((2, 1 << 18), "u4")).result()
        events["array"] = ledger.take()
    return events


def with_barriers(events, change):
    def edit(entry):
        return change(entry) if isinstance(entry, commands.Barrier) else entry

    return [
        event._replace(entries=[*map(edit, event.entries)]) if isinstance(event, Sent) else event
        for event in events
    ]


def has(events, fault):
    return any(line.startswith(fault) for line in faults(events))


@pytest.mark.parametrize("name", PAIRS)
def test_the_ledger_misses_no_removed_barrier(recorded, name):
    assert faults(recorded[name]) == []
    assert has(with_barriers(recorded[name], lambda barrier: []), "no barrier")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("fill and kernel", {"src_stages": COMPUTE}),
        ("kernel and copy", {"dst_stages": COMPUTE}),
        ("write after write", {"src_access": 0}),
        ("atomics", {"dst_access": 0x20}),
    ],
)
def test_the_ledger_misses_no_weakened_barrier(recorded, name, change):
    weakened = with_barriers(recorded[name], lambda barrier: barrier._replace(**change))
    assert has(weakened, "no barrier")


def test_the_ledger_misses_no_skipped_wait_between_devices(recorded):
    events = recorded["move"]
    assert faults(events) == []
    assert has([event for event in events if not isinstance(event, Seen)], "no wait")


@pytest.mark.parametrize("of_host", [True, False], ids=["the host's copy", "the device's"])
def test_the_ledger_misses_no_skipped_wait_between_the_steps_of_a_transfer(recorded, of_host):
    def skipped(event):
        return isinstance(event, Seen) and (event.queue == HOST_QUEUE) == of_host

    assert faults(recorded["array"]) == []
    assert has([event for event in recorded["array"] if not skipped(event)], "no wait")


def test_two_copies_by_the_host_are_in_no_order():
    first, second = (Sent(HOST_QUEUE, tick, [[Touch(MAPPED, 0, 8, HOST, "w")]]) for tick in (1, 2))
    assert faults([first, Seen(HOST_QUEUE, 1), second]) == []
    assert has([first, second], "no barrier")


def test_the_ledger_misses_no_write_hidden_from_the_host(recorded):
    def hide(barrier):
        return barrier._replace(dst_stages=barrier.dst_stages & ~HOST)

    assert has(with_barriers(recorded["move"], hide), "the host cannot see")


def test_only_a_wait_for_the_right_batch_orders_the_host():
    [end] = commands.decode(commands.BARRIER_END)
    sent = Sent("queue", 2, [[Touch(MAPPED, 0, 8, TRANSFER, "w")], end])
    read, beside = (Copied([Touch(MAPPED, lo, 16, HOST, "r")]) for lo in (7, 8))
    assert faults([sent, beside, Seen("queue", 2), read]) == []
    assert has([sent, Seen("queue", 1), Seen("another", 2), read], "no wait")


@pytest.mark.skipif(not VALIDATE, reason="the validation layer is missing, or older than 1.4")
@pytest.mark.parametrize("name", ["read after write", "kernel and download"])
def test_the_layer_reports_a_scheduler_that_drops_its_barriers(name):
    pair = PAIRS[name]
    with open_scheduler() as scheduler:
        asyncio.run(repeat(pair))
        queue = scheduler._engine.devices[0].open().logical.compute[0]
        submit = queue.submit

        def careless(batch, marks=0):
            for barrier in (commands.BARRIER_COMPUTE, commands.BARRIER_ALL):
                batch = batch.replace(barrier, b"")
            return submit(batch, marks)

        queue.submit = careless
        with pytest.raises(gpuq.GpuqError, match="SYNC-HAZARD"):
            asyncio.run(repeat(pair))

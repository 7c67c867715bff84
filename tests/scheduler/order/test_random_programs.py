"""Random programs give a numpy model's results, in batches that are ordered, under validation.

GPUQ_TEST_SCALE=20 runs twenty times as many, which is worth doing on a real GPU.
"""

import asyncio
import os
from collections import Counter

import pytest
from support import open_scheduler
from support.copies import with_short_chunks
from support.ledger import Ledger, Sent, faults
from support.logs import Log
from support.narrowings import NARROWINGS, with_several_queues, with_small_waves
from support.programs import EVENTS, SHADERS, TIGHT_LIMIT, Run, program

import gpuq

SCALE = float(os.environ.get("GPUQ_TEST_SCALE", "1"))
PROGRAMS = max(2, round(6 * SCALE))
# Some events hang on a race, so a test plays up to this many more until it has met them all.
SPARE_PROGRAMS = 40
OF_IMAGES = {each for each in EVENTS if "image" in each}
OF_IMAGES |= {name for name, shader in SHADERS.items() if shader.kinds}

pytestmark = pytest.mark.timeout(120 * max(1, SCALE))


def check(seed, ledger, images):
    run = Run(images)
    try:
        asyncio.run(run.play(program(seed, images)))
        events = ledger.take()
        assert any(isinstance(event, Sent) for event in events)
        assert faults(events) == []
    except Exception as error:
        error.add_note(f"In program({seed!r}, {images}).")
        raise
    return run.seen


@pytest.fixture
def prove(request):
    def run(count, images=True, opener=open_scheduler, **options):
        events = EVENTS if images else EVENTS - OF_IMAGES
        with opener(count, **options) as scheduler:
            uses = {name: shader.uses for name, shader in SHADERS.items()}
            ledger = Ledger(scheduler, uses)
            seen = Counter()
            for number in range(PROGRAMS + SPARE_PROGRAMS):
                seen += check(f"{request.node.name} {number}", ledger, images)
                if number + 1 >= PROGRAMS and events.issubset(seen):
                    break
            assert events - set(seen) == set()
            figures = [gpuq.stats(device) for device in gpuq.devices()]
        for each in figures:
            assert each.pending == 0 and each.batches > 0
            assert each.memory_reserved <= each.memory_budget
            assert each.bytes_moved > 0 or (count == 1 and not options.get("memory_limit"))

    return run


@pytest.mark.parametrize("limit", [None, TIGHT_LIMIT], ids=["roomy", "tight"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_programs_keep_their_order(prove, count, limit):
    prove(count, memory_limit=limit)


@pytest.mark.parametrize("name", NARROWINGS)
def test_programs_keep_their_order_on_lesser_devices(gpu, prove, name):
    # A discrete GPU that keeps its buffers on the host cannot keep images with them.
    images = name != "unified memory" or gpuq.current_device().kind != "discrete"
    prove(2, images, narrow=NARROWINGS[name], memory_limit=TIGHT_LIMIT)


def test_programs_keep_their_order_in_parts_of_buffers(prove):
    """Nothing need spill, but no large buffer is whole until it must be."""
    prove(3, memory_limit=4 * TIGHT_LIMIT)


@pytest.mark.parametrize("limit", [None, TIGHT_LIMIT], ids=["roomy", "tight"])
def test_programs_keep_their_order_on_two_drivers(prove, two_drivers, limit):
    prove(2, opener=two_drivers, memory_limit=limit)


@pytest.mark.parametrize("options", [{}, {"log_steps": False}, {"log_sample": 0.5}], ids=str)
def test_programs_keep_their_order_and_leave_a_sound_log(prove, tmp_path, options):
    log = Log(tmp_path / "log")
    prove(2, opener=log.open, memory_limit=TIGHT_LIMIT, **options)
    named = {job for event in log.events.values() for job in event["after"]}
    assert log.of("replay") and ("log_sample" in options or named <= log.events.keys())


def test_programs_keep_their_order_in_short_batches_and_streams(prove):
    prove(2, memory_limit=TIGHT_LIMIT, max_batch_jobs=2, max_pending_jobs=4)


@pytest.mark.parametrize(("count", "limit"), [(1, None), (2, TIGHT_LIMIT)], ids=["roomy", "tight"])
def test_programs_keep_their_order_in_slices(prove, count, limit):
    prove(count, narrow=with_small_waves, memory_limit=limit, slice_seconds=1e-7)


@pytest.mark.parametrize(("count", "limit"), [(1, None), (2, TIGHT_LIMIT)], ids=["roomy", "tight"])
def test_programs_keep_their_order_across_queues(prove, monkeypatch, count, limit):
    with_several_queues(monkeypatch)
    prove(count, memory_limit=limit, queues=3)


@pytest.mark.parametrize("queues", [1, 3])
@pytest.mark.parametrize("name", [None, "no host import"], ids=["imports", "no host import"])
def test_programs_keep_their_order_in_many_chunks(prove, monkeypatch, name, queues):
    with_short_chunks(monkeypatch)
    if queues > 1:
        with_several_queues(monkeypatch)
    prove(2, narrow=NARROWINGS.get(name), memory_limit=TIGHT_LIMIT, queues=queues)

"""Random programs give a numpy model's results, in batches that are ordered, under validation.

GPUQ_TEST_SCALE=20 runs twenty times as many, which is worth doing on a real GPU.
"""

import asyncio
import dataclasses
import os

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from support import open_scheduler

import gpuq
from order.ledger import Ledger, Sent, faults
from order.programs import SHADERS, TIGHT_LIMIT, Run, programs

SCALE = float(os.environ.get("GPUQ_TEST_SCALE", "1"))
EXAMPLES = max(2, round(8 * SCALE))

pytestmark = pytest.mark.timeout(120 * max(1, SCALE))


def without(name):
    return lambda info: dataclasses.replace(
        info,
        unified_memory=False,
        extensions=tuple(each for each in info.extensions if each != name),
        features=tuple(each for each in info.features if each != name),
    )


def unified(info):
    """Device memory is mapped. A discrete GPU can act so by keeping its buffers on the host."""
    if info.unified_memory:
        return info
    heaps = tuple(
        dataclasses.replace(
            heap, types=tuple(dataclasses.replace(kind, device_local=True) for kind in heap.types)
        )
        for heap in info.heaps
    )
    return dataclasses.replace(info, unified_memory=True, heaps=heaps)


def coarse(info):
    limits = dataclasses.replace(info.limits, storage_alignment=256, uniform_alignment=256)
    return dataclasses.replace(info, unified_memory=False, limits=limits)


NARROWINGS = {
    "plain robust access": without("robustBufferAccess2"),
    "no host import": without("VK_EXT_external_memory_host"),
    "unified memory": unified,
    "256-byte alignment": coarse,
}


@pytest.fixture
def prove(request, monkeypatch):
    def run(count, **options):
        with open_scheduler(count, **options) as scheduler:
            uses = {name: shader.uses for name, shader in SHADERS.items()}
            ledger = Ledger(scheduler, uses, monkeypatch)

            @seed(request.node.name)
            @settings(
                max_examples=EXAMPLES,
                deadline=None,
                database=None,
                suppress_health_check=list(HealthCheck),
                # Races do not shrink, and a deadlock would be waited out at every attempt.
                phases=[Phase.generate],
            )
            @given(programs)
            def check(program):
                asyncio.run(Run().play(program))
                events = ledger.take()
                assert any(isinstance(event, Sent) for event in events)
                assert faults(events) == []

            check()
            figures = [gpuq.stats(device) for device in gpuq.devices()]
        for each in figures:
            assert each.pending == 0 and each.barriers > 0
            assert each.memory_reserved <= each.memory_budget
            assert each.bytes_moved > 0 or (count == 1 and not options.get("memory_limit"))

    return run


@pytest.mark.parametrize("limit", [None, TIGHT_LIMIT], ids=["roomy", "tight"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_programs_keep_their_order(prove, count, limit):
    prove(count, memory_limit=limit)


@pytest.mark.parametrize("name", NARROWINGS)
def test_programs_keep_their_order_on_lesser_devices(prove, name):
    prove(2, narrow=NARROWINGS[name], memory_limit=TIGHT_LIMIT)


def test_programs_keep_their_order_in_short_batches_and_streams(prove):
    prove(2, memory_limit=TIGHT_LIMIT, queues=3, max_batch_jobs=2, max_pending_jobs=4)

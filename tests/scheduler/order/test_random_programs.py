"""Random programs give a numpy model's results, in batches that are ordered, under validation.

GPUQ_TEST_SCALE=20 runs twenty times as many, which is worth doing on a real GPU.
"""

import asyncio
import os

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from support import open_scheduler
from support.ledger import Ledger, Sent, faults
from support.narrowings import NARROWINGS, with_several_queues
from support.programs import SHADERS, TIGHT_LIMIT, Run, programs

import gpuq

SCALE = float(os.environ.get("GPUQ_TEST_SCALE", "1"))
EXAMPLES = max(2, round(8 * SCALE))

pytestmark = pytest.mark.timeout(120 * max(1, SCALE))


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
            assert each.pending == 0 and each.batches > 0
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
    prove(2, memory_limit=TIGHT_LIMIT, max_batch_jobs=2, max_pending_jobs=4)


@pytest.mark.parametrize(("count", "limit"), [(1, None), (2, TIGHT_LIMIT)], ids=["roomy", "tight"])
def test_programs_keep_their_order_across_queues(prove, monkeypatch, count, limit):
    with_several_queues(monkeypatch)
    prove(count, memory_limit=limit, queues=3)

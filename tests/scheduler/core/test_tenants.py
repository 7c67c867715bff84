"""Tenants' shares, and the order of timed scopes. All is queued behind a plug, and then let go."""

import asyncio
import itertools

import numpy as np
import pytest
from support.common import refused
from support.rig import PATIENCE, counter, turns, value

import gpuq
from gpuq.scheduler.core.tenants import tenants

MS = 1e-3
_names = map(str, itertools.count())  # a name that is new is admitted, whatever is queued


@pytest.fixture
def rig(rigged):
    with rigged(queues=1) as rig:
        rig.work(counter(), None, seconds=MS).result(PATIENCE)
        yield rig
    assert not tenants


def start(rig, label, count, tasks=1, **scope):
    async def flood():
        async with gpuq.scope(next(_names), **scope):
            for _ in range(count):
                rig.work(np.zeros(4, "u4"), label, seconds=MS)

    return [asyncio.create_task(flood()) for _ in range(tasks)]


async def finish(rig, *tasks):
    await turns()
    rig.open()
    await asyncio.wait_for(asyncio.gather(*itertools.chain(*tasks)), PATIENCE)


@pytest.mark.parametrize(
    ("lone", "crowd", "share"),
    [
        ({}, {}, 50),
        ({"weight": 1}, {"weight": 3}, 25),
        ({"weight": 1.5}, {"weight": 0.5}, 75),
        ({"weight": 8, "priority": "low"}, {}, 50),
        ({"timeout": 1e6}, {}, 50),
        ({}, {"timeout": 1e6}, 50),
    ],
)
async def test_a_tenant_gets_its_weight_however_many_tasks_it_has(rig, lone, crowd, share):
    rig.plug()
    few = start(rig, "lone", 100, tenant="a", **lone)
    await finish(rig, few, start(rig, "crowd", 2, 50, tenant="b", **crowd))
    assert abs(rig.order[:100].count("lone") - share) <= 3


async def test_a_stream_with_no_tenant_counts_as_one(rig):
    rig.plug()
    await finish(rig, start(rig, "stream", 50, 2), start(rig, "tenant", 5, 20, tenant="a"))
    assert abs(rig.order[:90].count("tenant") - 30) <= 2


async def test_a_tenants_tasks_take_turns(rig):
    rig.plug()
    await finish(rig, *[start(rig, f"task {n}", 20, tenant="a") for n in range(3)])
    assert all(9 <= rig.order[:30].count(f"task {n}") <= 11 for n in range(3))


async def test_a_weight_lasts_while_its_tenant_is_busy_and_no_longer(rig):
    async with gpuq.scope(tenant="a", weight=3):
        rig.plug()
        await finish(rig, start(rig, "a", 40, tenant="a"), start(rig, "b", 40, tenant="b"))
    assert abs(rig.order[:40].count("a") - 30) <= 2
    rig.batches.clear()
    rig.plug()
    await finish(rig, start(rig, "a", 40, tenant="a"), start(rig, "b", 40, tenant="b"))
    assert abs(rig.order[:40].count("a") - 20) <= 2


async def test_inner_scopes_and_child_tasks_inherit_the_tenant(rig):
    async def parent():
        async with gpuq.scope(tenant="a"):
            await asyncio.gather(*start(rig, "children", 4, 10))

    rig.plug()
    await finish(rig, [asyncio.create_task(parent())], start(rig, "other", 40, tenant="b"))
    assert abs(rig.order[:40].count("children") - 20) <= 2


@pytest.mark.parametrize("tenant", [None, "a"])
async def test_timed_scopes_go_in_order_of_deadline(rig, tenant):
    rig.plug()
    hours = [3, 1, 4, 2]
    await finish(rig, *[start(rig, f"{n}", 5, tenant=tenant, timeout=n * 3600) for n in hours])
    assert rig.order == [f"{n}" for n in sorted(hours) for _ in range(5)]


async def test_timed_scopes_never_starve_their_tenants_untimed_ones(rig):
    rig.plug()
    timed = start(rig, "timed", 10, 5, tenant="a", timeout=3600)
    await finish(rig, timed, start(rig, "untimed", 50, tenant="a"))
    assert abs(rig.order[:50].count("untimed") - 25) <= 2


async def test_work_that_is_left_past_its_deadline_holds_up_no_timed_scope(rig):
    shared = counter()
    rig.plug()
    with pytest.raises(gpuq.DeadlineError):  # noqa: PT012
        async with gpuq.scope(next(_names), timeout=0.05):
            for _ in range(50):
                rig.work(shared, "late", seconds=MS)
    await finish(rig, start(rig, "timely", 5, timeout=3600))
    assert value(shared) == 50 and rig.order[:12].count("timely") == 5


async def test_timed_scopes_with_no_tenant_have_one_share_between_them(rig):
    rig.plug()
    await finish(rig, start(rig, "timed", 10, 5, timeout=3600), start(rig, "plain", 50))
    assert abs(rig.order[:50].count("plain") - 25) <= 2


async def test_a_tenants_work_on_shared_state_stays_in_order(rig):
    x = counter()
    rig.plug()

    async def update(label, **scope):
        async with gpuq.scope(label, **scope):
            rig.work(x, label)

    scopes = {"late": {"timeout": 7200}, "other": {"tenant": "b"}, "soon": {"timeout": 3600}}
    await finish(rig, [asyncio.create_task(update(k, **v)) for k, v in scopes.items()])
    assert rig.order == list(scopes) and value(x) == 3


@pytest.mark.parametrize(
    ("keywords", "word"),
    [
        ({"tenant": 7}, "str()"),
        ({"weight": 2}, "tenant="),
        ({"weight": 2, "timeout": 1}, "tenant="),
        *[({"tenant": "a", "weight": w}, "weight") for w in (0, -1, np.nan, np.inf, "2", True)],
        *[({"timeout": t}, "timeout") for t in (-1, np.nan, "1", True)],
    ],
)
def test_bad_arguments_are_refused(gpu, keywords, word):
    with refused(word), gpuq.scope(**keywords):
        pass
    assert not tenants

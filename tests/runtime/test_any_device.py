"""`use("any")`, and `map` with no loop."""

import asyncio
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import increment
from support.common import refused
from support.rig import PATIENCE, counter, value

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


@gpuq.use("any")
def pick():
    return gpuq.empty(1).device.index


def test_idle_devices_take_turns_also_between_threads():
    gpuq.synchronize().result(PATIENCE)
    assert {(pick(), pick(), pick(), pick())} <= {(0, 1, 0, 1), (1, 0, 1, 0)}
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: pick(), range(200))) == 100


def test_it_goes_by_gpu_time_and_not_by_the_number_of_jobs(gate, rig):
    x = counter(device=1)
    for _ in range(3):
        increment(x).result(PATIENCE)
    rig.plug()
    gate.hold(x, device=1)
    for _ in range(5):
        increment(x)
    with gpuq.use(0):
        assert [pick() for _ in range(4)] == [1] * 4


@pytest.mark.parametrize("turns", [1, 20])
def test_a_replay_counts_on_each_device_that_it_uses(gate, rig, turns):
    x = counter(device=1)
    for _ in range(3):
        rig.work(x, seconds=0.01).result(PATIENCE)
    with gpuq.record() as graph:
        for _ in range(turns):
            increment(x, device=1)
            rig.work(x, seconds=0.01)
    gate.hold(x)
    graph.replay()
    assert [pick() for _ in range(4)] == [1] * 4


def test_only_use_takes_it():
    with refused('gpuq.use("any")'):
        gpuq.zeros(4, device="any")


def plus_one(number):
    return increment(gpuq.asarray([number], "u4")).device.index, threading.get_ident()


def test_a_plain_function_runs_on_threads_with_each_device_active():
    together = threading.Barrier(6)

    def work(number):
        together.wait(PATIENCE)
        return number, *plus_one(number)

    numbers, devices, threads = zip(*gpuq.map(work, range(6)).result(), strict=True)
    assert (numbers, sorted(devices)) == (tuple(range(6)), [0, 0, 0, 1, 1, 1])
    assert threading.get_ident() not in threads


async def total(array):
    return int(await gpuq.download(gpuq.ops.sum(await gpuq.upload(array))))


@pytest.mark.parametrize("fn", [total, lambda a: gpuq.download(gpuq.ops.sum(gpuq.asarray(a)))])
@pytest.mark.parametrize("in_loop", [False, True])
def test_result_blocks_with_or_without_a_loop_in_the_callers_scheduler(fn, in_loop):
    def call():
        with gpuq.Scheduler([0]):
            results = gpuq.map(fn, [np.ones(n, "u4") for n in (3, 5)]).result()
            return results, gpuq.stats().jobs > 0

    async def main():
        return call()

    assert (asyncio.run(main()) if in_loop else call()) == ([3, 5], True)


def test_an_error_names_its_item_and_a_lost_device_is_tried_again():
    with pytest.raises(ZeroDivisionError) as caught:
        gpuq.map(lambda n: 1 / n, [1, 0]).result()
    assert "item 1" in caught.value.__notes__[0]
    tries = []

    def fragile(_):
        x = counter()
        tries.append(x.device.index)
        if len(tries) == 1:
            gpuq.testing.lose_device()
        return value(x)

    with gpuq.Scheduler([0, 0]):
        assert gpuq.map(fragile, [None]).result() == [0] and tries == [0, 1]


def test_it_is_still_a_coroutine_and_runs_once(run):
    items = [np.ones(3, "u4")]
    assert run(lambda: gpuq.map(total, items)) == [3]
    assert inspect.iscoroutinefunction(gpuq.map) or sys.version_info < (3, 12)
    call = gpuq.map(total, items)
    assert inspect.iscoroutine(call) and call.result() == [3]
    with pytest.raises(TimeoutError):
        gpuq.map(asyncio.sleep, [3600]).result(timeout=0.01)
    with pytest.raises(gpuq.ArgumentError, match="already"):
        call.result()


def test_ctrl_c_ends_a_blocking_map(script):
    out, _ = script("""
        import itertools, os, signal, gpuq

        def work(number):
            if number == 20:
                os.kill(os.getpid(), signal.SIGINT)

        try:
            gpuq.map(work, itertools.count()).result()
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert out == "interrupted\n"

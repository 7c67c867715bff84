"""Ctrl-C, fork, exit, loops that come and go, and opening and closing without a leak."""

import ast
import asyncio
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import trio
import uvloop
from support import increment, open_scheduler
from support.rig import PATIENCE, counter, in_thread, turns, value

import gpuq

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, fork and /proc")

PRELUDE = """
import asyncio, os, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
import numpy as np, gpuq
from support.rig import Rig, counter, value
from support import increment, kernel

def interrupt_soon(seconds=0.05):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.daemon = True
    timer.start()

gpuq.configure(lambda infos: infos[:1], max_pending_jobs=1000)
"""


def run(*parts):
    source = PRELUDE + "".join(textwrap.dedent(part) for part in parts)
    command = [sys.executable, "-c", source]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def assert_clean(done):
    assert (done.returncode, done.stdout.strip()) == (0, "ok"), done.stderr
    assert "Traceback" not in done.stderr


def test_ctrl_c_ends_every_kind_of_wait_and_loses_nothing():
    """The device never answers, so a wait that ignored the signal would never end."""
    assert_clean(
        run("""
        import trio, uvloop
        rig, x = Rig(), counter()
        rig.plug()
        job = rig.work(x)

        async def awaited():
            await job

        def plain_scope():
            with gpuq.scope():
                rig.work(x)

        async def async_scope():
            async with gpuq.scope():
                rig.work(x)

        async def item(_):
            await job

        @gpuq.batched()
        async def gathered(items):
            await job

        def at_the_limit():
            while True:
                rig.work(np.zeros(4, "u4"))

        big = gpuq.empty(1 << 18, "u4")
        rig.work(big)
        waits = {
            "result": job.result,
            "synchronize": lambda: gpuq.synchronize().result(),
            "download": lambda: gpuq.download(big).result(),
            "asyncio": lambda: asyncio.run(awaited()),
            "uvloop": lambda: uvloop.run(awaited()),
            "trio": lambda: trio.run(awaited),
            "scope": plain_scope,
            "async scope": lambda: asyncio.run(async_scope()),
            "map": lambda: asyncio.run(gpuq.map(item, range(9))),
            "batched": lambda: asyncio.run(gathered(1)),
        }
        import anyio.to_thread, anyio._backends._asyncio
        for name, wait in waits.items():
            print(name, file=sys.stderr, flush=True)
            interrupt_soon(0.1)
            try:
                wait()
            except KeyboardInterrupt:
                continue
            sys.exit("not interrupted")
        while gpuq.current_stream().ready().done():
            rig.work(big[:4])
        interrupt_soon()
        try:
            at_the_limit()
        except KeyboardInterrupt:
            rig.open()
        assert value(x) == 3
        print("ok")
        """)
    )


@pytest.mark.parametrize(
    "wait",
    [
        """
        with gpuq.Scheduler(lambda infos: infos[:1]):
            stick()
        """,
        """
        async def main():
            async with gpuq.Scheduler(lambda infos: infos[:1]):
                stick()
        asyncio.run(main())
        """,
    ],
    ids=["with", "async with"],
)
def test_ctrl_c_ends_a_process_that_is_closing_a_stuck_scheduler(wait):
    stick = """
        def stick():
            gpuq.scheduler.lifetime._GRACE_SECONDS = 0.1
            rig, x = Rig(), counter()
            rig.hold()
            rig.work(x)
            interrupt_soon(0.2)
        """
    done = run(stick, wait)
    assert done.returncode == -signal.SIGINT, done.stderr
    assert "KeyboardInterrupt" in done.stderr.splitlines()


def test_an_uncaught_ctrl_c_in_a_hot_loop_ends_the_process():
    done = run("""
        x = counter()
        increment(x).result()
        interrupt_soon()
        while True:
            increment(x)
        """)
    assert done.returncode == -signal.SIGINT, done.stderr
    assert "KeyboardInterrupt" in done.stderr.splitlines()


def test_a_forked_child_exits_cleanly_or_is_told_to_spawn():
    assert_clean(
        run("""
        import gc
        x, spare = counter(), counter()
        rig = Rig()
        rig.hold()
        jobs = [rig.work(x) for _ in range(100)]

        def ignore():
            global spare
            del spare
            gc.collect()

        def use():
            for call in (
                lambda: increment(x),
                lambda: gpuq.zeros(4),
                lambda: gpuq.download(x),
                lambda: jobs[-1].result(),
                lambda: asyncio.run(jobs[-2]),
                gpuq.synchronize,
                gpuq.Scheduler,
            ):
                try:
                    call()
                except gpuq.GpuqError as error:
                    assert "spawn" in str(error), error
                else:
                    sys.exit("no error")

        for child in (ignore, use):
            pid = os.fork()
            if not pid:
                signal.alarm(20)
                child()
                sys.exit(0)
            assert os.waitpid(pid, 0)[1] == 0, child
        rig.open()
        assert value(x) == 100
        print("ok")
        """)
    )


def test_a_process_exits_cleanly_with_work_in_flight():
    assert_clean(
        run("""
        x, big = counter(), np.zeros(1 << 22, "u4")
        gpuq.download(gpuq.asarray(big))
        gpuq.upload(big)
        for _ in range(900):
            increment(x)
        print("ok")
        """)
    )


def test_a_process_exits_during_a_kernel_that_runs_for_minutes(software):
    assert_clean(
        run("""
        spin = kernel("for (uint r = 0; r < rounds; r++) x[i % 4u] = x[i % 4u] * 3u + r;",
                      push="uint n, uint rounds")
        x = counter()
        gpuq.dispatch(spin, x, 4, 1, threads=4).result()
        job = gpuq.dispatch(spin, x, 1 << 21, 60000, threads=1 << 21)
        try:
            job.result(0.1)
        except TimeoutError:
            print("ok")
        """)
    )


@pytest.mark.parametrize("ending", ["asyncio.run", "uvloop.run", "trio.run", "close"])
def test_a_loop_that_ends_with_jobs_pending_harms_no_other(rig, ending):
    x, seen = counter(), []
    rig.plug()
    job = rig.work(x)

    async def wait():
        await job
        seen.append(await gpuq.download(x))

    async def leave():
        rig.work(x)
        if ending == "trio.run":
            with trio.move_on_after(0.001):
                await job
        else:
            seen.append(asyncio.ensure_future(job))
            await turns()
            seen.pop()._log_destroy_pending = False
        rig.work(x)

    other = in_thread(lambda: asyncio.run(wait()))
    if ending == "close":
        loop = asyncio.new_event_loop()
        loop.run_until_complete(leave())
        loop.close()
    elif ending == "trio.run":
        trio.run(leave)
    else:
        (asyncio if ending == "asyncio.run" else uvloop).run(leave())
    rig.open()
    other.join(PATIENCE)
    assert [array.tolist() for array in seen] == [[3] * 4]


def test_top_level_await_works_as_in_a_notebook(gpu):
    """Each cell is a task of its own on one loop, which may stop between cells."""
    cells = [
        "x = gpuq.zeros(4, 'u4'); job = increment(x)",
        "await job; later = increment(x)",
        "later.result(30); assert (await gpuq.download(x)).tolist() == [2] * 4",
        "async with gpuq.scope('cell'):\n    increment(x)",
        "result = gpuq.download(x).result(30)",
    ]
    names = {"gpuq": gpuq, "increment": increment}

    async def execute(cell):
        code = compile(cell, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if (pending := eval(code, names)) is not None:
            await pending

    with asyncio.Runner() as runner:
        for cell in cells:
            runner.run(execute(cell))
    assert names["result"].tolist() == [3] * 4


def test_opening_and_closing_leaks_nothing(gpu):
    def cycle():
        with open_scheduler(validation=False):
            x = gpuq.asarray(np.zeros(80_000, "u4"))
            increment(x)
            context = x.device._state.open().logical._context
            assert asyncio.run(gpuq.download(x))[0] == 1
        assert not context._alive

    def census():
        gc.collect()
        descriptors, threads = (len(os.listdir(f"/proc/self/{each}")) for each in ("fd", "task"))
        return threading.active_count(), descriptors, threads, len(gc.get_objects())

    # A real GPU takes 0.4 s for each.
    cycles = 100 if gpuq.devices()[0].kind == "software" else 10
    cycle(), cycle()
    *handles, objects = census()
    for _ in range(cycles):
        cycle()
    *handles_after, objects_after = census()
    assert all(after <= before for before, after in zip(handles, handles_after, strict=True))
    assert objects_after - objects < cycles
    assert value(counter()) == 0

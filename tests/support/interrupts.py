"""Interrupts every kind of call, and checks that each happened whole or not at all.

Run it in a process of its own: `python -m support.interrupts random COUNT`, or `... steps`.
"""

import asyncio
import contextlib
import functools
import gc
import itertools
import logging
import random
import signal
import sys
import threading

import numpy as np

import gpuq
from gpuq import ops
from support import increment, open_scheduler
from support.common import shader

PATIENCE = 30
BRIGHTEN = """layout(binding = 0, r32ui) uniform uimage2D image;
void main() {
    ivec2 at = ivec2(gl_WorkGroupID.xy);
    imageStore(image, at, imageLoad(image, at) + 1u);
}"""


class Interrupt(BaseException):
    pass


class Kind:
    """`call` adds 1 to every element of `counters`, or else must leave them alone."""

    def __init__(self, call, *counters, adds=1):
        self.call, self.counters, self.adds, self.count = call, counters, adds, 0

    def run(self):
        self.call()
        self.count += self.adds

    def check(self, name):
        """After an interrupt, which may or may not have let the last call through."""
        gpuq.synchronize().result(PATIENCE)
        on_host = [c if isinstance(c, np.ndarray) else read(c) for c in self.counters]
        values = {int(value) for each in on_host for value in (each.min(), each.max())}
        assert values in ({self.count}, {self.count + self.adds}), (name, values, self.count)
        (self.count,) = values


def read(data):
    job = gpuq.download(data)
    assert (job.name, gpuq.current_device().index) == ("download", 0)  # no block is left open
    return job.result(PATIENCE)


def kinds():
    def counter(size=64):
        return gpuq.zeros(size, "u4")

    def on(call, *counters, **options):
        return Kind(functools.partial(call, *counters), *counters, **options)

    def both(x, y):
        increment(x)
        increment(y, device=1)

    def in_scope(x):
        with gpuq.scope("request", priority="high"):
            gpuq.download(gpuq.zeros(8))
            increment(x)

    def elsewhere(x):
        with gpuq.use(next(turns) % 2):
            increment(x)

    def record_anew(x, y):
        with gpuq.record() as graph:
            both(x, y)
        graph.replay()

    def round_trip(x):
        gpuq.upload(read(x) + 1, out=x).result(PATIENCE)

    def replayed(work, *counters):
        with gpuq.record() as graph:
            work(*counters)
        return Kind(graph.replay, *counters)

    def come_and_go(_):
        increment(gpuq.asarray(np.ones(5, "u4")))
        gpuq.zeros(100_000).free()
        gpuq.fill(gpuq.empty(8), 1).cancel()
        gpuq.Image((2, 2)).sampled()
        gpuq.download(gpuq.zeros(70_000), out=gpuq.pinned(70_000, "f4"))

    def housekeeping(_):
        gpuq.stats(), gpuq.trim(), gpuq.current_stream().ready(), gpuq.synchronize()

    turns, brighten = itertools.count(), shader(BRIGHTEN)
    step, state = gpuq.asarray([[1, 1], [0, 1]], "u4"), gpuq.asarray(np.eye(2), "u4")
    image = gpuq.Image((2, 2), "uint32")
    return {
        "dispatch": on(increment, counter()),
        "waited for": on(lambda x: increment(x).result(PATIENCE), counter()),
        "view through a copy": on(increment, counter(65)[1:]),
        "small array": on(lambda x: increment(x).result(PATIENCE), np.zeros(64, "u4")),
        "large array": on(lambda x: increment(x).result(PATIENCE), np.zeros(70_000, "u4")),
        "small transfers": on(round_trip, counter()),
        "large transfers": on(round_trip, counter(70_000)),
        "image": Kind(lambda: gpuq.dispatch(brighten, image, groups=(2, 2)), image),
        "op": Kind(lambda: ops.matmul(step, state, out=state), state[0, 1:]),
        "scope": on(in_scope, counter()),
        "moves": on(elsewhere, counter()),
        "replay": replayed(lambda *xs: [increment(x) for x in xs], counter(), counter()),
        "replay in stages": replayed(both, counter(), counter()),
        "recording": on(record_anew, counter(), counter()),
        "recorded": on(gpuq.recorded(both), counter(), counter()),
        "callback": on(lambda x: gpuq.vulkan.record(id, writes=[x]).result(), counter(), adds=0),
        "new buffers": on(come_and_go, counter(), adds=0),
        "housekeeping": on(housekeeping, counter(), adds=0),
    }


@contextlib.contextmanager
def beside_a_loop():
    """Another thread's loop awaits jobs throughout, and must be woken for each."""
    ending, outcome, x = threading.Event(), [], gpuq.zeros(64, "u4")

    async def serve():
        count = 0
        while not ending.is_set():
            async with asyncio.timeout(PATIENCE):
                await increment(x)
            count += 1
            await asyncio.sleep(0.001)
        outcome.append(count)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    yield
    ending.set()
    thread.join(2 * PATIENCE)
    assert outcome == [read(x)[0]] and outcome[0]


def at_random(count):
    """A timer's signal comes at any moment, and none may be lost."""
    armed, rng = False, random.Random(0)

    def handler(*_):
        nonlocal armed
        if armed:
            armed = False
            raise Interrupt

    def repeat(kind):  # apart, since in Python 3.13 a loop's last jump can lie outside its `try`
        while armed:
            kind.run()

    signal.signal(signal.SIGALRM, handler)
    every = kinds()
    for kind in every.values():
        kind.run()  # a first call may import, and Python 3.11 wraps some errors in an import
    cycle, lost = itertools.cycle(every.items()), []
    sys.unraisablehook = lambda failure: lost.append(failure.object)
    while count:
        name, kind = next(cycle)
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-5, -3))
            repeat(kind)
        except Interrupt:
            count -= 1
        kind.check(name)
    # Python drops what a weak reference's callback raises, but gpuq's finalizers must not.
    assert [each for each in lost if "gpuq" in getattr(each, "__module__", str(each))] == []


def at_every_step():
    """The signal comes at the first entry to or return from a function, then the second, ..."""

    def handler(*_):
        nonlocal due
        due = False
        raise Interrupt

    def aim(frame, event, argument):
        nonlocal left, due
        if frame.f_globals is not globals() and event in ("call", "c_return"):
            left -= 1
            if not left:
                sys.setprofile(None)
                due = True
                signal.raise_signal(signal.SIGUSR1)

    due = False
    signal.signal(signal.SIGUSR1, handler)
    for name, kind in kinds().items():
        kind.run(), kind.check(name)
        for step in itertools.count(1):
            left = step + step * step // 400  # later steps more sparsely, since waits repeat
            try:
                sys.setprofile(aim)
                kind.run()
                sys.setprofile(None)
                while due:  # it came in a finalizer
                    gpuq.stats()
            except Interrupt:
                kind.check(name)
            if left > 0:
                break


def main(how, *arguments):
    logging.disable(logging.WARNING)
    with open_scheduler(2, make=gpuq.configure, validation=False, memory_limit=2 << 20):
        with beside_a_loop():
            at_random(int(*arguments)) if how == "random" else at_every_step()
        gc.collect()
        gpuq.synchronize().result(PATIENCE)
        assert (gpuq.stats().pending, gpuq.stats().memory_used) == (0, 0)
    print("ok")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Random programs of dispatches, cancellations, frees, scopes, threads and closing, beside a model.

The model runs the jobs that were not dropped one at a time, in the order of the calls. It learns
which were dropped only at a check, so the scheduler is free to race in between.
"""

import concurrent.futures
import contextlib
import contextvars
import gc

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from support import kernel, open_scheduler
from support.rig import PATIENCE, Rig

import gpuq

SIZE = 128
MIX = kernel("y[i] = y[i] * 3u + x[i];", buffers="uint x, uint y", name="mix")
slots = st.integers(0, 2)
views = st.tuples(slots, st.sampled_from([0, SIZE // 2]))
callers = st.sampled_from([None, 0, 1])


class Abandon(Exception):
    pass


class Model:
    """A buffer, and what it should hold. -1 marks a spoiled element."""

    def __init__(self, device):
        self.buffer = gpuq.zeros(SIZE, "u4", device=device)
        self.values = np.zeros(SIZE, "i8")


class Machine(RuleBasedStateMachine):
    def __init__(self, reopen, threads):
        super().__init__()
        self.reopen, self.threads = reopen, threads
        self.start()

    def start(self):
        self.rig, self.held = Rig(), False
        gc.collect(1)
        self.models = [Model(slot % 2) for slot in range(3)]
        self.steps = []  # (job, a function that plays it on the model and says if it can run)
        self.cancelled = set()

    def view(self, which):
        slot, lo = which
        model = self.models[slot]
        return model.buffer[lo : lo + SIZE // 2], model.values[lo : lo + SIZE // 2]

    def call(self, caller, function):
        if caller is None:
            return function()
        return (
            self.threads[caller].submit(contextvars.copy_context().run, function).result(PATIENCE)
        )

    def mix(self, source, into, device):
        (x, xs), (y, ys) = source, into

        def play(dropped):
            sound = not dropped and min(xs.min(), ys.min()) >= 0
            ys[:] = (ys * 3 + xs) % 2**32 if sound else -1
            return sound

        job = gpuq.dispatch(MIX, x, y, x.size, threads=x.size, device=device)
        self.steps.append((job, play))
        return job

    @rule(source=views, into=views, device=st.integers(0, 1), caller=callers)
    def dispatch(self, source, into, device, caller):
        self.call(caller, lambda: self.mix(self.view(source), self.view(into), device))

    @rule(into=views, number=st.integers(1, 99), upload=st.booleans(), caller=callers)
    def overwrite(self, into, number, upload, caller):
        y, ys = self.view(into)

        def play(dropped):
            ys[:] = -1 if dropped else number
            return not dropped

        def start():
            return (
                gpuq.upload(np.full(y.size, number, "u4"), out=y)
                if upload
                else gpuq.fill(y, number)
            )

        self.steps.append((self.call(caller, start), play))

    @rule(source=views, caller=callers)
    def download(self, source, caller):
        x, xs = self.view(source)
        job = self.call(caller, lambda: gpuq.download(x))

        def play(dropped):
            sound = not dropped and xs.min() >= 0
            assert not sound or job.result(PATIENCE).tolist() == xs.tolist()
            return sound

        self.steps.append((job, play))

    @precondition(lambda self: self.steps)
    @rule(back=st.integers(0, 5), caller=callers)
    def cancel(self, back, caller):
        job = self.steps[-1 - back % len(self.steps)][0]
        if self.call(caller, job.cancel):
            self.cancelled.add(job)

    @rule(slot=slots, free=st.booleans(), device=st.integers(0, 1))
    def replace(self, slot, free, device):
        old, self.models[slot] = self.models[slot], Model(device)
        if free:
            old.buffer.free()
            with pytest.raises(gpuq.ClosedError):
                gpuq.download(old.buffer)

    @rule(source=views, into=st.none() | views, priority=st.sampled_from(["low", "high"]))
    def abandon_a_request(self, source, into, priority):
        """It works in a buffer of its own, and perhaps adds that to a shared one."""
        with contextlib.suppress(Abandon), gpuq.scope(priority=priority):
            private = gpuq.zeros(SIZE // 2, "u4"), np.zeros(SIZE // 2, "i8")
            job = self.mix(self.view(source), private, 0)
            if into is not None:
                self.mix(private, self.view(into), 0)
            raise Abandon
        if into is None and job.done():
            with contextlib.suppress(gpuq.DependencyError):
                try:
                    job.result()
                except gpuq.JobCancelledError:
                    self.cancelled.add(job)

    @precondition(lambda self: not self.held)
    @rule()
    def hold(self):
        self.check()
        self.rig.plug()
        self.held = True

    @rule()
    def check(self):
        self.rig.open()
        self.held = False
        self.replay()
        with contextlib.suppress(gpuq.DependencyError):
            gpuq.synchronize().result(PATIENCE)
        assert gpuq.stats().pending == 0

    def replay(self):
        steps, self.steps = self.steps, []
        for job, play in steps:
            dropped = job in self.cancelled
            if play(dropped):
                job.result(PATIENCE)
            else:
                with pytest.raises(gpuq.JobCancelledError if dropped else gpuq.DependencyError):
                    job.result(PATIENCE)

    def download_all(self):
        for slot in range(3):
            for lo in (0, SIZE // 2):
                self.download((slot, lo), None)

    @precondition(lambda self: len(self.steps) > 8)
    @rule()
    def close(self):
        self.download_all()
        self.rig.open()
        if self.reopen():
            assert all(job.done() for job, _ in self.steps)
            self.replay()
            with pytest.raises(gpuq.ClosedError):
                gpuq.download(self.models[0].buffer)
            self.start()
        else:
            self.check()

    def teardown(self):
        try:
            self.download_all()
            self.check()
        finally:
            self.rig.remove()


def test_random_programs_agree_with_the_model(gpu):
    software = gpuq.devices()[0].kind == "software"
    schedulers = []

    def reopen():
        """Opening a real GPU is slow, so there it is done only a few times."""
        if not software and len(schedulers) > 3:
            return False
        schedulers.append(open_scheduler(2, make=gpuq.configure))
        return True

    chosen = settings(
        max_examples=30,
        stateful_step_count=40,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with contextlib.ExitStack() as stack:
        threads = [stack.enter_context(concurrent.futures.ThreadPoolExecutor(1)) for _ in range(2)]
        reopen()
        try:
            run_state_machine_as_test(lambda: Machine(reopen, threads), settings=chosen)
            gc.collect()
            assert gpuq.stats().memory_used == 0
        finally:
            schedulers[-1].close()

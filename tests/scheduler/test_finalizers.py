"""Calls from `__del__`, which the collector may run in the middle of anything."""

import gc
import itertools
import threading

import numpy as np
import pytest
from support import increment, open_scheduler
from support.rig import PATIENCE, counter, until, value

import gpuq
from gpuq import ops
from gpuq._threads import OwnThread
from gpuq.memory.eviction import Eviction


def in_update(scheduler, action):
    """What a finalizer does if the collector runs under the lock. Gives its result or error."""
    outcome = []

    def finalize():
        try:
            outcome.append(action())
        except gpuq.GpuqError as error:
            outcome.append(error)

    scheduler._engine.locked(finalize)
    return outcome[0]


def test_its_calls_keep_their_place_in_the_order(gpu):
    x = counter()
    increment(x)
    job = in_update(gpu, lambda: [gpuq.fill(x, 10), increment(x), gpuq.download(x)][-1])
    increment(x)
    assert (job.result(PATIENCE)[0], value(x)) == (11, 12)


def test_its_job_runs_with_no_further_call(gpu):
    x = counter()
    job = in_update(gpu, lambda: increment(x))
    until(job.done)


def test_a_small_array_is_read_during_its_call(gpu):
    def upload():
        array = np.arange(4, dtype="u4")
        buffer = gpuq.asarray(array)
        array[:] = 0
        return ops.sum(buffer)

    assert gpuq.download(in_update(gpu, upload)).result(PATIENCE) == 6


def test_it_may_free_a_buffer_that_it_has_just_used(gpu):
    x, y = counter(), counter()
    increment(x).result()
    in_update(gpu, lambda: (gpuq.copy(x, out=y), x.free(), gpuq.zeros(4, "u4")))
    assert value(y) == 1
    assert isinstance(in_update(gpu, lambda: increment(x)), gpuq.ClosedError)


def test_a_conflict_that_shows_only_later_fails_its_job(gpu):
    x, array = counter(), np.zeros(4, "u4")
    first, second = in_update(gpu, lambda: [gpuq.download(x, out=array) for _ in range(2)])
    with pytest.raises(gpuq.ArgumentError, match="pending job"):
        second.result(PATIENCE)
    assert first.result(PATIENCE) is array


def test_the_calls_that_only_look_or_mark_work_too(gpu):
    x = counter()

    def look():
        with gpuq.scope("cleanup"):
            job = increment(x)
        return job, job.cancel(), gpuq.trim(), gpuq.stats(), gpuq.synchronize()

    job, cancelled, trimmed, stats, end = in_update(gpu, look)
    end.result(PATIENCE)
    assert (job.name, job.done(), cancelled, trimmed) == ("cleanup/inc", True, False, 0)
    assert stats.jobs > 0


def test_a_wait_there_is_refused_and_its_job_goes_on(gpu):
    x = counter()
    error = in_update(gpu, lambda: increment(x).result())
    assert "wait for them elsewhere" in str(error) and value(x) == 1


def test_it_may_close_the_scheduler():
    with open_scheduler() as scheduler:
        job = increment(counter())
        assert in_update(scheduler, scheduler.close) is None
        until(lambda: scheduler._engine.closed)
        assert job.result() is None


def test_none_is_lost_wherever_the_collector_runs():
    """Large transfers, so that it runs on the workers too, and while they start."""
    with open_scheduler(make=gpuq.Scheduler, validation=False):
        x, large, made = counter(), np.zeros(70_000, "u4"), itertools.count()
        increment(x).result()
        threads, old = set(), gc.get_threshold()

        class Garbage:
            def __init__(self):
                self.cycle = self
                next(made)

            def __del__(self):
                threads.add(threading.current_thread().name)
                increment(x)

        def litter(phase, _):
            if phase == "stop":
                Garbage()

        gc.callbacks.append(litter)
        gc.set_threshold(40, 1 << 20)
        try:
            for _ in range(300):
                gpuq.download(gpuq.asarray(large)).result(PATIENCE)
        finally:
            gc.callbacks.remove(litter)
            gc.set_threshold(*old)
        gc.collect()
        count = next(made)
        until(lambda: value(x) == 1 + count)
        assert threads


def test_the_collector_may_take_a_buffer_that_was_chosen_to_be_spilled(monkeypatch):
    choose, holder = Eviction.least_recent, []

    def collecting(*arguments):
        victims = choose(*arguments)
        holder.clear()
        gc.collect()
        return victims

    monkeypatch.setattr(Eviction, "least_recent", collecting)
    with open_scheduler(memory_limit=1 << 20):
        holder.append([counter(200_000)])
        holder[0].append(holder[0])  # only the collector can free it
        gpuq.synchronize().result(PATIENCE)
        x = counter(200_000)
        increment(x)
        assert value(x) == 1 and not holder


def test_the_collectors_calls_are_no_part_of_the_scope_or_recording_that_they_meet(gpu):
    x, y, jobs = counter(), counter(), []

    class Garbage:
        def __del__(self):
            jobs.append(increment(x))

    with gpuq.scope("request"), gpuq.record() as graph:
        garbage = Garbage()
        garbage.itself, garbage = garbage, None
        gc.collect()
        increment(y)
    graph.replay(), graph.replay()
    assert (jobs[0].name, value(x), value(y)) == ("inc", 1, 2)


def test_a_finalizer_on_a_thread_that_is_starting_does_not_wait_for_its_starter(monkeypatch):
    errors = []

    def collect(thread):
        if thread.name == "gpuq-poller" and not errors:
            try:
                gpuq.zeros(1, device=device)
            except gpuq.GpuqError as error:
                errors.append(str(error))

    with open_scheduler():
        device = gpuq.current_device()
        monkeypatch.setattr(OwnThread, "_set_native_id", collect, raising=False)
        assert value(counter()) == 0
    assert "has interrupted gpuq itself" in errors[0]


def test_a_collection_as_a_block_ends_does_not_leave_its_context_behind(script):
    script("""
        import contextvars, gc, gpuq
        from gpuq.runtime.context import current
        other = contextvars.ContextVar("other")
        def run():
            other.set(1)
            with gpuq.scope():
                pass
            assert current().scope is None
        gpuq.devices()
        for threshold in range(1, 200):
            gc.set_threshold(threshold, 10**9)
            gc.collect(0)
            contextvars.Context().run(run)
    """)

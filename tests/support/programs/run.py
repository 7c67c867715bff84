"""Plays a program's actors, and has the model judge every call that they made."""

import asyncio
import contextlib
import itertools
import threading

import numpy as np

import gpuq
from support.common import PATIENCE
from support.interrupts import Interrupt
from support.programs import signals
from support.programs.calls import Calls, download, upload
from support.programs.model import Entry, Scope, judge
from support.programs.steps import BLOCKS, CALLS

# What `Run.seen` counts. A test that has met them all has made none of its checks in vain.
EVENTS = {
    *CALLS,
    *(f"recorded {each}" for each in ("kernel", "image", "op", "replay", "recorded")),
    *(f"{each} of an image" for each in ("copy", "fill", "upload", "download")),
    *("op in place", "nested scope", "cancelled task"),
    *("exact", "cancelled", "dropped", "spoiled"),
    *(["interrupted", "happened whole", "did not happen"] if signals.possible() else []),
}
_JOB_ERRORS = gpuq.DependencyError, gpuq.JobCancelledError
# More than most calls take, as `Interrupter` counts.
_MANY_STEPS = 10_000
_names = map(str, itertools.count())


class Planned(Exception):
    pass


class Run:
    """Actors race freely. A lock around each call gives the model the order that the calls had."""

    def __init__(self, images=True):
        self.lock = threading.Lock()
        self.calls = Calls(images)
        self.seen = self.calls.seen
        self.interrupter = signals.Interrupter()
        self.entries = []
        self.scopes = []

    async def play(self, program):
        async with asyncio.timeout(PATIENCE):
            with self.interrupter.installed():
                await asyncio.gather(*(Player(self, actor).start() for actor in program))
            judged = await self._judge(0)
            for slot, (_, memory) in enumerate(self.calls.buffers):
                for run in memory.runs():
                    self._issue(f"buffer {slot}, {run}", (), download(self.calls.bytes(slot, run)))
            for index in range(len(self.calls.images)):
                self._issue(f"image {index}", (), download(self.calls.image(index)))
            await self._judge(judged)
            await gpuq.synchronize()

    async def _judge(self, start):
        everything = Scope()
        try:
            await gpuq.synchronize()
        except gpuq.DependencyError:
            everything.raised = True
        for position, entry in enumerate(self.entries[start:], start):
            try:
                self.seen[judge(position, entry)] += 1
            except Exception as error:
                error.add_note(f"Call {position}, {entry.job}: {entry.step}")
                raise
        failing = [entry for entry in self.entries if entry.may_fail]
        assert failing or not everything.raised
        for scope in self.scopes:
            assert not scope.raised or any(scope in entry.scopes for entry in failing)
        return len(self.entries)

    def perform(self, step, scopes):
        """Gives the job, if there is one."""
        with self.lock:
            if step.action == "renew":
                self.seen["renew"] += 1
                self.entries.append(Entry(step, scopes, [self.calls.renew(step, scopes)]))
                return None
            for _ in range(step.value // 7 % 4 * (step.action in ("replay", "recorded"))):
                self._issue(step, scopes, self.calls.of(step))
            if step.mishap == "interrupt" and signals.possible():
                return self._aim(step, scopes).job
            entry = self._issue(step, scopes, self.calls.of(step))
            if step.mishap == "cancel":
                self._cancel(self.entries[-1 - step.value // 5 % 3 :][0])
            return entry.job

    def _issue(self, step, scopes, call):
        return self._note(step, scopes, call, call.order.make())

    def _note(self, step, scopes, call, result):
        for effect in call.effects:
            effect.change()
        entry = Entry(step, scopes, [effect.footprint() for effect in call.effects])
        entry.job = None if isinstance(result, gpuq.Buffer) else result
        if call.output is not None:
            entry.array, entry.expected = call.output.data, call.output.values.copy()
        self.entries.append(entry)
        return entry

    def _cancel(self, entry):
        if entry.job is not None and entry.job.cancel():
            assert entry.job.done() and not entry.cancelled
            entry.cancelled = True

    def _aim(self, step, scopes):
        """If a call is over before the signal, that tells where to aim at a second one."""
        call, chance = self.calls.of(step), step.value // 11
        entry = self._interrupt(step, scopes, call, chance % _MANY_STEPS)
        steps = self.interrupter.steps
        if entry.interrupted or not steps:
            return entry
        for part in call.written():  # or the second call might change nothing
            self._issue(step, scopes, upload(part, part.values + 1))
        # Compiled, few steps come after a job is queued.
        among = min(steps, 4) if step.value & 128 else steps
        return self._interrupt(step, scopes, self.calls.of(step), steps - 1 - chance % among)

    def _interrupt(self, step, scopes, call, moment):
        try:
            result = self.interrupter.call(call.order.make, moment)
        except Interrupt:
            self.seen["interrupted"] += 1
        else:
            return self._note(step, scopes, call, result)
        parts = call.written()
        before = [part.values.copy() for part in parts]
        entry = self._note(step, scopes, call, None)
        entry.interrupted = True
        self._find_out(step, scopes, parts, before)
        return entry

    def _find_out(self, step, scopes, parts, before):
        """Whether a call happened whole, as the model now has it, or not at all."""
        looks = [self._issue(step, scopes, download(part)) for part in parts]
        try:
            found = [look.job.result(PATIENCE) for look in looks]
        except gpuq.DependencyError:  # no telling, so make it true
            for part, look in zip(parts, looks, strict=True):
                look.expected = None
                self._issue(step, scopes, upload(part, part.values))
            return
        if all(map(np.array_equal, found, (part.values for part in parts))):
            self.seen["happened whole"] += not all(map(np.array_equal, found, before))
        else:
            self.seen["did not happen"] += 1
            for part, look, values in zip(parts, looks, before, strict=True):
                part.values[:] = look.expected = values


class Player:
    """One actor. A thread runs the same coroutines as a task, but blocks in place of awaiting."""

    def __init__(self, run, actor):
        self.run, self.actor = run, actor
        self.blocks = actor.kind == "thread"
        self.job = None  # the latest

    async def start(self):
        whole = self._scope(self._steps, self.actor.steps, (), self.actor.priority)
        await (asyncio.to_thread(_drive, whole) if self.blocks else whole)

    async def _steps(self, steps, scopes):
        for step in steps:
            if step.action in BLOCKS:
                await self._block(step, scopes)
            elif step.action == "wait":
                await self._wait()
            elif step.action != "pause":
                self.job = self.run.perform(step, scopes) or self.job
            elif not self.blocks:
                await asyncio.sleep(0)

    async def _wait(self):
        if self.job is not None:
            with contextlib.suppress(*_JOB_ERRORS):  # the model judges those in the end
                self.job.result(PATIENCE) if self.blocks else await self.job

    async def _block(self, step, scopes):
        priority = ("low", "normal", "high")[step.value % 3]
        # A scope may always drop a download.
        steps = [*step.inner, step._replace(action="download", mishap=None, inner=())]
        if step.action == "scope":
            await self._scope(self._steps, steps, scopes, priority)
        elif step.action == "fail" or self.blocks:
            with contextlib.suppress(Planned):
                await self._scope(self._fail, steps, scopes, priority)
        elif step.value & 12:
            await self._abandon(self._scope(self._linger, steps, scopes, priority))
        else:
            await self._abandon(self._linger(steps, scopes))

    async def _fail(self, steps, scopes):
        await self._steps(steps, scopes)
        raise Planned

    async def _linger(self, steps, scopes):
        await self._steps(steps, scopes)
        await self._wait()

    async def _abandon(self, work):
        """Cancel a task at its first await."""
        task = asyncio.create_task(work)
        try:
            await asyncio.sleep(0)
        finally:
            task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            self.run.seen["cancelled task"] += 1
        else:
            task.result()

    async def _scope(self, body, steps, outer, priority):
        number = len(self.run.scopes)
        tenant, timeout = (None, "a", "b")[number % 3], None if number % 5 < 3 else 1e6 - number
        # A timed scope of a new name is always admitted.
        block = gpuq.scope(next(_names), priority=priority, tenant=tenant, timeout=timeout)
        scope = Scope(shed=True)
        self.run.scopes.append(scope)
        self.run.seen["nested scope"] += bool(outer)
        try:
            async with contextlib.AsyncExitStack() as stack:
                if self.blocks:
                    stack.enter_context(block)
                else:
                    await stack.enter_async_context(block)
                try:
                    await body(steps, (*outer, scope))
                finally:
                    scope.end = len(self.run.entries)
            scope.shed = False
        except gpuq.DependencyError:
            scope.raised = True
        jobs = [entry.job for entry in self.run.entries if entry.job and scope in entry.scopes]
        assert all(job.done() for job in jobs)


def _drive(coroutine):
    with contextlib.suppress(StopIteration):
        coroutine.send(None)
        raise AssertionError("A thread awaited.")

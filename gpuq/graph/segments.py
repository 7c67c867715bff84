"""Cuts a stage into segments of about a batch's time each, and keeps their commands.

All of it runs under the lock, at a replay's turn, when the stage's buffers are pinned.
"""

from __future__ import annotations

import contextlib
from itertools import pairwise
from math import ceil
from operator import attrgetter
from typing import cast

from gpuq._errors import GpuqError
from gpuq.device import commands
from gpuq.device.queue import Queue, SecondaryCommands
from gpuq.graph.capture import Step
from gpuq.memory.storage import Replica
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.estimates import BATCH_SECONDS, Estimate
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.dispatch import DispatchJob, GeneralDispatchJob

# Fewer steps than this are as quick to record again, and not worth a command buffer of their own.
_LEAST_KEPT = 4


class SegmentPlan:
    """A stage's steps in the order of their levels, and the segments that they are cut into.

    The first replay cuts as it goes, by the estimates of the steps. From then on each segment has
    been timed as a whole, and is split or joined to the next if it is far from a batch's time.
    """

    def __init__(self, opened: OpenDevice, steps: list[Step], resources: list[Resource]) -> None:
        self.opened = opened
        self.steps = sorted(steps, key=attrgetter("level"))
        self.estimates = [cast("Command", step.job).estimate for step in self.steps]
        launches = [step.job.launch for step in steps if isinstance(step.job, DispatchJob)]
        self.unbuilt = list({launch.program: None for launch in launches})
        self.segments: dict[int, Segment] = {}  # by their start
        self._resources = resources
        self._replicas: list[Replica] = []
        self._whereabouts: list[object] = []

    def locate(self) -> None:
        """Forget the commands if a buffer has moved since they were packed."""
        memory = self.opened.memory
        replicas = [resource.replicas[memory] for resource in self._resources]
        if replicas != self._replicas:
            whereabouts = [_whereabouts(replica) for replica in replicas]
            if whereabouts != self._whereabouts:
                for segment in self.segments.values():
                    segment.encoding = None
            self._replicas, self._whereabouts = replicas, whereabouts

    def expected(self, start: int) -> Estimate:
        """For what `segment` will give. It may be too low if that is cut anew."""
        segment = self.segments.get(start)
        return self.estimates[start] if segment is None else segment.estimate

    def segment(self, start: int) -> Segment:
        """The steps to run next. Any position will do, though a cut may have moved since."""
        segment = self.segments.get(start)
        if segment is None:
            return self._cut(start)
        if segment.estimate.seconds > 2 * BATCH_SECONDS and segment.stop - start > 1:
            return self._split(segment)
        later = self.segments.get(segment.stop)
        if later and segment.estimate.budget + later.estimate.budget <= BATCH_SECONDS / 2:
            return self._join(segment)
        return segment

    def _cut(self, start: int) -> Segment:
        stop, seconds, budget = start, 0.0, 0.0
        while stop == start or (
            stop < len(self.steps)
            and stop not in self.segments
            and budget + self.estimates[stop].budget <= BATCH_SECONDS
        ):
            seconds += self.estimates[stop].seconds
            budget += self.estimates[stop].budget
            stop += 1
        segment = self._add(start, stop, seconds, budget)
        segment.guesses = {each: each.seconds / seconds for each in self.estimates[start:stop]}
        return segment

    def _split(self, whole: Segment) -> Segment:
        """Any of the parts may be the slow one, so each goes alone until it has been timed."""
        length, seconds = whole.stop - whole.start, whole.estimate.seconds
        count = min(length, ceil(seconds / BATCH_SECONDS))
        cuts = [whole.start + length * part // count for part in range(count + 1)]
        for start, stop in pairwise(cuts):
            self._add(start, stop, min(seconds / count, 2 * BATCH_SECONDS), 2 * BATCH_SECONDS)
        return self.segments[whole.start]

    def _join(self, first: Segment) -> Segment:
        stop, seconds, budget = first.start, 0.0, 0.0
        while (part := self.segments.get(stop)) and budget + part.estimate.budget <= BATCH_SECONDS:
            del self.segments[stop]
            stop = part.stop
            seconds += part.estimate.seconds
            budget += part.estimate.budget
        return self._add(first.start, stop, seconds, budget)

    def _add(self, start: int, stop: int, seconds: float, budget: float) -> Segment:
        segment = self.segments[start] = Segment(start, stop, Estimate(seconds, budget))
        return segment


class Segment:
    """The steps from `start` up to `stop`."""

    def __init__(self, start: int, stop: int, estimate: Estimate) -> None:
        self.start = start
        self.stop = stop
        self.estimate = estimate
        self.encoding: Encoding | None = None
        # Until it has run: the steps' estimates that it was cut by, with one step's share of it.
        self.guesses: dict[Estimate, float] | None = None

    def teach(self, occasion: int) -> None:
        """It has run. Correct the guesses, so that the next cut is better."""
        guesses, self.guesses = self.guesses, None
        for estimate, share in (guesses or {}).items():
            estimate.learn(share * self.estimate.seconds, occasion)


class Encoding:
    """A segment's commands, for where its buffers are now. Jobs hold it until they retire."""

    def __init__(self, opened: OpenDevice, steps: list[Step]) -> None:
        self._held = held = _Held(opened)
        jobs = [cast("Command", step.job) for step in steps]
        self.transfers = any(job.transfers for job in jobs)
        self.barriers = 0
        barrier = commands.BARRIER_ALL if self.transfers else commands.BARRIER_COMPUTE
        parts: list[bytes] = []
        for position, job in enumerate(jobs):
            if position and steps[position].level != steps[position - 1].level:
                parts.append(barrier)
                self.barriers += 1
            held.ready(job).pack(opened.memory, parts)
        self._packed = b"".join(parts)
        self._worth_keeping = len(steps) >= _LEAST_KEPT
        self._used = False

    def packed(self, queue: Queue) -> bytes:
        """What to put in a batch. Commands are kept only once they have proved to last."""
        kept = self._held.kept
        if self._used and self._worth_keeping and queue.family not in kept:
            with contextlib.suppress(GpuqError):  # they can be recorded each time instead
                kept[queue.family] = queue.keep(self._packed)
        self._used = True
        return kept[queue.family].packed if queue.family in kept else self._packed

    def __del__(self) -> None:
        if self._held.jobs or self._held.kept:
            self._held.opened.device.monitor.drop(self._held)


class _Held:
    """What an encoding's commands name, beside its buffers."""

    def __init__(self, opened: OpenDevice) -> None:
        self.opened = opened
        self.jobs: list[Command] = []  # never queued: they only hold sets, views and constants
        self.kept: dict[int, SecondaryCommands] = {}  # by queue family

    def ready(self, model: Command) -> Command:
        """A job that can be packed."""
        if model.arrays is None and not isinstance(model, GeneralDispatchJob):
            return model
        job = cast("Command", model.clone())
        self.jobs.append(job)
        for staged in job.arrays or ():
            staged.reserve(self.opened.memory)
        if isinstance(job, GeneralDispatchJob):
            job.resolve(self.opened.memory)
        return job

    def free(self) -> None:
        """The engine calls this under its lock."""
        memory = self.opened.memory
        for job in self.jobs:
            job.release()
            if isinstance(job, GeneralDispatchJob):
                job.dissolve(memory)
        for kept in self.kept.values():
            memory.defer(kept.destroy)


def _whereabouts(replica: Replica) -> object:
    """Equal for two replicas that commands would name alike.

    Equal handles are not enough: a block's own VkBuffer ends with it, and its value is used again.
    """
    block = replica.block
    assert block is not None
    shared = block.buffer == getattr(block.allocation, "buffer", None)
    return (block.allocation, block.start) if shared else replica

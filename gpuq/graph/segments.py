"""Cuts a stage into segments of about a batch's time each.

All of it runs under the lock, at a replay's turn, when the stage's buffers are pinned.
"""

from __future__ import annotations

from itertools import pairwise
from math import ceil
from operator import attrgetter
from typing import cast

from gpuq.device import commands
from gpuq.graph.capture import Step
from gpuq.graph.encodings import Encoding, Encodings
from gpuq.memory.storage import DeviceMemory, Replica
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.estimates import BATCH_SECONDS, Estimate
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.dispatch import DispatchJob
from gpuq.scheduler.jobs.operands import Span


class StandIn:
    """A resource with no memory of its own. In each replay it lies in one of the spans given."""

    def __init__(self, resource: Resource, number: int, offset: int) -> None:
        self.resource = resource
        self.number = number
        self.offset = offset
        self.own: list[Replica] | None = None  # its resource's, while others are on show
        self.own_sole: Replica | None = None

    def show(self, memory: DeviceMemory, target: Span) -> None:
        """Until `hide`, commands that name it are packed for its place in `target`."""
        resource, shift, shown = self.resource, target.lo + self.offset, []
        for real in target.resource.replicas:
            if real.memory is memory and not real.hidden:
                replica = Replica(
                    resource, memory, real.block, real.origin - shift, real.end - shift
                )
                replica.lo, replica.hi = real.lo - shift, real.hi - shift
                shown.append(replica)
        self.own, self.own_sole = resource.replicas, resource.sole
        resource.replicas, resource.sole = shown, None

    def hide(self) -> None:
        if self.own is not None:
            self.resource.replicas, self.resource.sole = self.own, self.own_sole
            self.own = self.own_sole = None


class SegmentPlan:
    """A stage's steps in the order of their levels, and the segments that they are cut into.

    The first replay cuts as it goes, by the estimates of the steps. From then on each segment has
    been timed as a whole, and is split or joined to the next if it is far from a batch's time.
    """

    def __init__(
        self,
        opened: OpenDevice,
        steps: list[Step],
        stand_ins: dict[Resource, StandIn],
    ) -> None:
        self.opened = opened
        self.steps = sorted(steps, key=attrgetter("level"))
        self.estimates = [cast("Command", step.job).estimate for step in self.steps]
        launches = [step.job.launch for step in steps if isinstance(step.job, DispatchJob)]
        self.unbuilt = list({launch.program: None for launch in launches})
        self.segments: dict[int, Segment] = {}  # by their start
        self.seconds = sum([each.seconds for each in self.estimates])  # of its last replay
        self.stand_ins = stand_ins
        self._replicas: list[object] = []
        self._whereabouts: list[object] = []

    def subset(self, steps: list[Step]) -> SegmentPlan:
        return SegmentPlan(self.opened, steps, self.stand_ins)

    def locate(self, spans: list[Span]) -> list[object]:
        """Where a replay's spans are. That is the same object for as long as none of them moves."""
        memory = self.opened.memory
        replicas: list[object] = []
        for span in spans:
            replica = span.replica(memory)
            replicas.append(replica)
            replicas.append(span.lo - replica.origin)
        if replicas != self._replicas:
            whereabouts = [_whereabouts(each) for each in replicas]
            self._replicas = replicas
            if whereabouts != self._whereabouts:
                self._whereabouts = whereabouts
        return self._whereabouts

    def encode(
        self, segment: Segment, given: list[Span], whereabouts: list[object], stamped: bool
    ) -> Encoding:
        """Its commands, which are packed again if a buffer is no longer where it was."""
        encodings = segment.stamped if stamped else segment.plain
        encoding = encodings.take(whereabouts)
        if encoding is not None:
            return encoding
        if not segment.jobs:
            segment.read(self.steps[segment.start : segment.stop], self.stand_ins)
        try:
            for stand_in in segment.stand_ins:
                stand_in.show(self.opened.memory, given[stand_in.number])
            return encodings.make(self.opened, segment.jobs, segment.barriers, whereabouts)
        finally:
            for stand_in in segment.stand_ins:
                stand_in.hide()

    def targets(self, step: Step, given: list[Span]) -> dict[Resource, Span]:
        """What a clone of the step's job should use in this replay."""
        targets = {}
        for span in step.job.spans:
            if (stand_in := self.stand_ins.get(span.resource)) is not None:
                place = given[stand_in.number]
                targets[span.resource] = Span(place.resource, place.lo + stand_in.offset, place.hi)
        return targets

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
        # A log that samples has replays of both kinds.
        self.plain, self.stamped = Encodings(False), Encodings(True)
        # Until it has run: the steps' estimates that it was cut by, with one step's share of it.
        self.guesses: dict[Estimate, float] | None = None
        # From its first encoding on:
        self.jobs: list[Command] = []
        self.barriers: list[bytes] = []  # what goes before each job
        self.stand_ins: list[StandIn] = []
        self.transfers = False
        self.levels = 0

    def read(self, steps: list[Step], stand_ins: dict[Resource, StandIn]) -> None:
        jobs = [cast("Command", step.job) for step in steps]
        self.transfers = any([job.transfers for job in jobs])  # noqa: C419
        barrier = commands.BARRIER_ALL if self.transfers else commands.BARRIER_COMPUTE
        self.barriers = [b"", *[b"" if a.level == b.level else barrier for a, b in pairwise(steps)]]
        self.levels = 1 + self.barriers.count(barrier)
        used = {span.resource: None for job in jobs for span in job.spans}
        self.stand_ins = [stand_ins[resource] for resource in used if resource in stand_ins]
        self.jobs = jobs

    def give_back(self, encoding: Encoding) -> None:
        encodings = self.stamped if encoding.stamped else self.plain
        encodings.give_back(encoding)

    def teach(self, occasion: int) -> None:
        """It has run. Correct the guesses, so that the next cut is better."""
        guesses, self.guesses = self.guesses, None
        for estimate, share in (guesses or {}).items():
            estimate.learn(share * self.estimate.seconds, occasion)


def _whereabouts(replica: object) -> object:
    """Equal for two replicas that commands would name alike.

    Equal handles are not enough: a block's own VkBuffer ends with it, and its value is used again.
    """
    if not isinstance(replica, Replica):
        return replica  # an offset
    block = replica.block
    assert block is not None
    shared = block.buffer == getattr(block.allocation, "buffer", None)
    return (block.allocation, block.start) if shared else replica

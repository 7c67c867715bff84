"""Sorts a graph's steps into stages, each of which a replay queues as one job.

Most graphs are a single stage. Another begins where its buffers would not fit together, since a
stage holds them all while it runs, and where one device must wait for another.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator

from gpuq.graph.capture import Step, Use
from gpuq.graph.description import Description
from gpuq.graph.segments import SegmentPlan, StandIn
from gpuq.graph.temporaries import Layout
from gpuq.log.outline import StepInfo
from gpuq.memory.ranges import Ranges
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.dispatch import GeneralDispatchJob
from gpuq.scheduler.jobs.findings import Review, mark
from gpuq.scheduler.jobs.operands import WRITE, Access, Span
from gpuq.scheduler.jobs.transfer import TransferJob

# A stage with segments is only ordered and placed by its uses. `Stage.triage` sees to failures.
_READ = Access()
_REPLACE = Access(writes=True, replaces=True)


class Stage:
    """A `standalone` stage is one step, queued as an ordinary job. Any other has segments."""

    def __init__(
        self, position: int, opened: OpenDevice, standalone: bool, description: Description
    ) -> None:
        self.description = description  # of the whole graph
        self.position = position
        self.opened = opened
        self.standalone = standalone
        self.steps: list[Step] = []  # in the order of the calls
        self.resources: dict[Resource, Ranges] = {}  # with the bytes that need room
        self.room = 0  # that those take on the device
        self.most_room = 0
        self.earlier: set[int] = set()  # the positions of the stages that must run first
        self.named: list[int] = []  # those of them that it was told to follow
        self.awaits = -1  # the last of them that is on another device
        self.outside: list[BaseJob] = []
        self.spans: list[Span] = []
        self.accesses: tuple[Access, ...] = ()
        self.fresh: frozenset[Resource] | None = None  # what a standalone one's uses are blind to
        self.segment_plan: SegmentPlan | None = None
        # A replay gives a span for each of these resources, and then one for each block.
        self.parameters: list[Resource] = []
        self.blocks: list[int] = []
        self.laid_out: list[Resource] = []  # the temporaries in those blocks
        self.spare = 0  # bytes that the blocks may have beyond their sizes
        self._outline: list[StepInfo] = []

    def outline(self, plan: SegmentPlan | None = None) -> list[StepInfo]:
        """What the log says of its steps, or of those in `plan`, in the order of sending."""
        infos = self.description.infos
        if plan is not None and plan is not self.segment_plan:
            return [infos[step] for step in plan.steps]
        if not self._outline:
            steps = self.steps if self.segment_plan is None else self.segment_plan.steps
            self._outline = [infos[step] for step in steps]
        return self._outline

    def number(self, step: BaseJob) -> int:
        return self.description.infos[step].number

    def declare(self, uses: list[Use]) -> None:
        """Set what its job is ordered and placed by."""
        self.spans, self.accesses = [span for span, _ in uses], tuple(how for _, how in uses)

    def add(self, step: Step, temporaries: Container[Resource]) -> bool:
        """Returns False if there is no room for it."""
        memory, limit = self.opened.memory, self.opened.limit
        new: defaultdict[Resource, Ranges] = defaultdict(Ranges)
        for span in step.job.spans:
            resource, lo, hi = span.resource, span.lo, span.hi
            if resource.form is not None or resource in temporaries:
                lo, hi = 0, resource.room(memory)
            ranges = new[resource]
            for gap in self.resources.get(resource, Ranges()).gaps(lo, hi):
                ranges.add(*gap)
        room = self.room + sum([self._room(ranges) for ranges in new.values()])
        if not self.steps:
            # Other work keeps a quarter, unless the first step alone takes about that much.
            self.most_room = min(limit, max(limit * 3 // 4, room + limit // 16))
        elif room > max(self.room, self.most_room):
            return False
        self.steps.append(step)
        for resource, ranges in new.items():
            held = self.resources.setdefault(resource, Ranges())
            for gap in ranges.all():
                held.add(*gap)
        self.room = room
        return True

    def _room(self, ranges: Ranges) -> int:
        pool = self.opened.memory.pool
        return sum([pool.round(hi - lo + lo % pool.alignment) for lo, hi in ranges.all()])

    def lay_out(self, given: Container[Resource], own: Container[Resource]) -> None:
        """Each replay gives it the resources in `given`. Only it uses those in `own`."""
        layout = Layout(self.steps, own, self.opened.memory.pool)
        self.declare(merged(self.steps, own))
        outer = list({span.resource: None for span in self.spans})
        self.parameters = [resource for resource in outer if resource in given]
        self.blocks, self.laid_out = layout.blocks, list(layout.places)
        first = len(self.parameters)
        taken = sum([self._room(self.resources[each]) for each in outer]) + sum(self.blocks)
        self.spare = max(0, self.most_room - taken)
        stand_ins = {each: StandIn(each, number, 0) for number, each in enumerate(self.parameters)}
        for resource, (block, offset) in layout.places.items():
            stand_ins[resource] = StandIn(resource, first + block, offset)
        self.segment_plan = SegmentPlan(self.opened, self.steps, stand_ins)

    def triage(
        self,
        fresh: frozenset[Resource],
        given: dict[Resource, Span] | None,
        failed: dict[BaseJob, BaseException],
        review: tuple[Review, BaseJob] | None = None,
    ) -> None:
        """Spoil and mend bytes as its steps would in turn, were each a job of its own.

        Adds those that fail to `failed`. In a `review` of a replay, only that one's failures count.
        """
        targets = dict(given or {})
        for resource in self.laid_out:  # each replay has its own, which start out sound
            targets[resource] = Span(Resource(resource.nbytes, resource.home, None), 0, 0)
        spoiler = _spoiler if review is None else review[0].spoiler
        for step in self.steps:
            uses = [(span.moved(targets), access) for span, access in step.uses(fresh)]
            error = failed.get(step) or _obstacle(step, uses, failed, spoiler)
            if review is not None:
                error = review[0].verdict((review[1], step), error)
                review[0].note(uses, error)
            if error is not None:
                failed[step] = error
            mark(uses, error)


def _spoiler(span: Span) -> BaseException | None:
    return span.resource.spoiler(span.lo, span.hi)


def _obstacle(
    step: Step,
    uses: Iterable[Use],
    failed: dict[BaseJob, BaseException],
    spoiler: Callable[[Span], BaseException | None],
) -> BaseException | None:
    for producer in (*step.outside, *step.named):
        if (error := failed.get(producer, producer.error)) is not None:
            return step.blame(error, "follows a job")
    for span, access in uses:
        if access.reads and (error := spoiler(span)) is not None:
            return step.blame(error, "reads the output of work")
    return None


def plan(
    steps: list[Step], parameters: list[Resource], temporaries: Collection[Resource]
) -> tuple[list[Stage], list[Resource]]:
    """Stages which, queued in this order, give the results of `steps`.

    Also gives the temporaries that each replay must make anew, since jobs are ordered by them.
    """
    stages: list[Stage] = []
    latest: dict[OpenDevice, Stage] = {}
    where: dict[Step, int] = {}
    whole, description = _worth_laying_out(steps, temporaries), Description(steps)
    for step in steps:
        opened, standalone = step.job.opened, _is_standalone(step.job)
        stage = None if standalone else latest.get(opened)
        earlier = {where[each] for each in step.earlier}
        foreign = [stages[each] for each in earlier if stages[each].opened is not opened]
        awaits = max([each.position for each in foreign], default=-1)
        # It may go ahead of later stages, as long as it needs nothing from them. Nor may it make
        # its stage wait longer for another device, or the two would take turns.
        joins = stage is not None and max(earlier, default=0) <= stage.position
        if stage is None or not (joins and awaits <= stage.awaits and stage.add(step, whole)):
            stages.append(stage := Stage(len(stages), opened, standalone, description))
            stage.add(step, whole)
            stage.awaits = awaits
            if not standalone:
                latest[opened] = stage
        where[step] = stage.position
        stage.earlier |= earlier - {stage.position}
        for awaited in foreign:  # which must not grow any longer
            if latest.get(awaited.opened) is awaited:
                del latest[awaited.opened]
    users = Counter([resource for stage in stages for resource in stage.resources])
    inner = {resource for stage in stages if not stage.standalone for resource in stage.resources}
    own = {resource for resource in whole if users[resource] == 1 and resource in inner}
    renewed = [resource for resource in temporaries if resource not in own]
    given = {*parameters, *renewed}
    for stage in stages:
        named = {where[each] for step in stage.steps for each in step.named}
        stage.named = sorted(named - {stage.position})
        stage.outside = list({job: None for step in stage.steps for job in step.outside})
        if not stage.standalone:
            stage.lay_out(given, own)
    return stages, renewed


def _worth_laying_out(steps: list[Step], temporaries: Collection[Resource]) -> set[Resource]:
    """A large one that is used only in parts is better off with room for just those."""
    most: Counter[Resource] = Counter()
    for span in [span for step in steps for span in step.job.spans]:
        most[span.resource] = max(most[span.resource], span.hi - span.lo)
    return {r for r in temporaries if r.nbytes <= max(r.home.limit // 16, 2 * most[r])}


def _is_standalone(job: BufferJob) -> bool:
    """Whether a step needs a job of its own.

    A transfer takes several queues. Whether an image must be loaded depends on what ran before. And
    the search for a faulty kernel must tell one job from the next.
    """
    if job.device.monitor.options.max_batch_jobs == 1:
        return True
    if isinstance(job, GeneralDispatchJob) and job.extras is not None:
        return bool(job.extras.image_uses)
    return isinstance(job, TransferJob)


class _Footprint:
    """What a run of steps does to one resource, as seen from outside."""

    def __init__(self) -> None:
        self.written = Ranges()
        self.replaced = Ranges()  # before anything read them
        self.decided = Ranges()  # read or replaced

    def add(self, lo: int, hi: int, access: Access) -> None:
        if access.replaces:
            for gap in self.decided.gaps(lo, hi):
                self.replaced.add(*gap)
        if access.reads or access.replaces:
            self.decided.add(lo, hi)
        if access.writes:
            self.written.add(lo, hi)

    def uses(self) -> Iterator[tuple[int, int, Access]]:
        yield from ((lo, hi, _REPLACE) for lo, hi in self.replaced.all())
        for run in self.written.all():
            yield from ((lo, hi, WRITE) for lo, hi in self.replaced.gaps(*run))
        for run in self.decided.all():
            yield from ((lo, hi, _READ) for lo, hi in self.written.gaps(*run))


def merged(steps: list[Step], unseen: Container[Resource]) -> list[Use]:
    """The fewest uses that stand for all of `steps`, so that a replay costs by the buffer."""
    footprints: defaultdict[Resource, _Footprint] = defaultdict(_Footprint)
    for step in steps:
        for span, access in step.uses():
            if span.resource not in unseen:
                footprints[span.resource].add(span.lo, span.hi, access)
    return [
        (Span(resource, lo, hi), access)
        for resource, footprint in footprints.items()
        for lo, hi, access in list(footprint.uses()) or [(0, 0, _READ)]
    ]

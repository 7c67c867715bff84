"""Takes the jobs of a `record` block in place of the engine, and gives each its level."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpuq._errors import ArgumentError
from gpuq.memory.borrows import ArrayBorrow, ConstantArray
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.core.loops import running_loop
from gpuq.scheduler.core.streams import caller
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.host import TransferJob
from gpuq.scheduler.jobs.sync import Group, Trial

if TYPE_CHECKING:
    from gpuq.scheduler.core.device import DeviceState
    from gpuq.scheduler.core.scopes import ScopeState
    from gpuq.scheduler.engine import Engine


class Step(BaseJob):
    """A captured job's place in the graph. `job` is only a model, and is never queued.

    Steps meet the same hazard rules as jobs do, on stand-ins for their resources.
    """

    def __init__(self, job: BufferJob) -> None:
        BaseJob.__init__(self, job.state, job.label)
        self.job = job
        self.earlier: list[Step] = []  # those that must run first
        self.named: list[Step] = []  # those of them that it was told to follow
        self.outside: list[BaseJob] = []  # queued jobs that it was told to follow

    def follow(self, producer: BaseJob) -> None:
        assert isinstance(producer, Step)
        if producer is not self:
            self.level = max(self.level, producer.level + 1)
            self.earlier.append(producer)


class Captured(BaseJob):
    """What a captured call returns. Its only use is in `after=`, in the same recording."""

    def __init__(self, capture: Capture, home: DeviceState, label: str, first: int) -> None:
        """It stands for the steps from position `first` on."""
        BaseJob.__init__(self, home, label)
        self.capture = capture
        self.positions = range(first, len(capture.steps))
        self.settled = self.sent = self.retired = True

    def outcome(self) -> Any:
        raise ArgumentError(
            f"{self.label} was captured by gpuq.record() or @gpuq.recorded, so it has not run and "
            "cannot be waited for. Wait for the replay instead."
        )

    def done(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"<Job {self.label!r} captured>"


class KeepAlive:
    """Stops resources from being freed with their last Buffer."""

    def __init__(self) -> None:
        self.resources: list[Resource] = []

    def add(self, resource: Resource) -> None:
        with resource.home.engine.lock:
            resource.keepers += 1
            self.resources.append(resource)

    def let_go(self) -> None:
        """Takes no lock, so a finalizer may call it."""
        for resource in self.resources[:1]:
            resource.home.engine.drop(self)

    def free(self) -> None:
        """The engine calls this under its lock."""
        while self.resources:
            resource = self.resources.pop()
            resource.keepers -= 1
            if resource.orphaned:
                resource.free()


class Capture:
    """Only the task that made it uses it, or outside any task, the thread."""

    def __init__(self, scope: ScopeState | None) -> None:
        self.owner: object | None = caller(running_loop())
        self.prefix = "" if scope is None else scope.prefix
        self.engine: Engine | None = None
        self.steps: list[Step] = []
        self.keep = KeepAlive()
        self._shadows: dict[Resource, Resource] = {}

    def is_mine(self) -> bool:
        return self.owner is not None and self.owner is caller(running_loop())

    def end(self) -> list[Step]:
        """Take no more. Tasks that inherited it may live long, so it keeps nothing."""
        steps, self.steps, self.owner, self.engine, self._shadows = self.steps, [], None, None, {}
        return steps

    def take(self, call: BaseJob, scope: ScopeState | None) -> Captured:
        """If this raises, nothing was captured."""
        parts = call.steps if isinstance(call, Group) and not isinstance(call, Trial) else [call]
        jobs = [self._vet(job) for job in parts]
        prefix = "" if scope is None else scope.prefix.removeprefix(self.prefix)
        first = len(self.steps)
        for job in jobs:
            job.label = prefix + job.label
            after, job.after = job.after or [], None
            inner = [each for each in after if isinstance(each, Captured)]
            named = [self.steps[position] for each in inner for position in each.positions]
            self._add(job, named, [each for each in after if not isinstance(each, Captured)])
        return Captured(self, call.state, call.label, first)

    def include(self, steps: list[Step], home: DeviceState, label: str) -> Captured:
        """Take the steps of another graph."""
        for step in steps:
            self._vet(step.job)
        first = len(self.steps)
        twins: dict[Step, Step] = {}
        for step in steps:
            twins[step] = self._add(step.job, [twins[each] for each in step.named], step.outside)
        return Captured(self, home, label, first)

    def _vet(self, job: BaseJob) -> BufferJob:
        job.engine.check_open()
        if self.engine is not None and self.engine is not job.engine:
            raise ArgumentError(
                f"{job.label} belongs to another scheduler than the jobs recorded before it. "
                "Record one graph for each scheduler."
            )
        if not isinstance(job, Command | TransferJob):
            raise ArgumentError(
                f"{job.label} cannot be recorded: a graph holds only dispatches, copies and fills. "
                "Call it outside the recording."
            )
        for borrow in _borrows(job):
            if not isinstance(borrow.array, ConstantArray):
                raise ArgumentError(
                    f"{job.label} cannot be recorded: it uses an array in host memory "
                    f"({borrow.label}), and a recording holds only work on Buffers. Upload before "
                    "the recording or in record(before=...), and download after the replay."
                )
        BufferJob.reserve(job)
        return job

    def _add(self, job: BufferJob, named: list[Step], outside: list[BaseJob]) -> Step:
        self.engine = job.engine
        step = Step(job)
        step.named, step.outside = named, outside
        for producer in named:
            step.follow(producer)
        for span, access in zip(job.spans, job.accesses, strict=True):
            resource = span.resource
            if resource not in self._shadows:
                self._shadows[resource] = Resource(resource.nbytes, resource.home, None)
                self.keep.add(resource)
            self._shadows[resource].order(step, span.lo, span.hi, access.writes)
        self.steps.append(step)
        return step


def _borrows(job: Command | TransferJob) -> list[ArrayBorrow]:
    if isinstance(job, TransferJob):
        return [end for end in (job.source, job.target) if isinstance(end, ArrayBorrow)]
    return [staged.borrow for staged in job.arrays or () if staged.borrow is not None]

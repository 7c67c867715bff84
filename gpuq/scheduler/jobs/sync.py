"""Jobs that do nothing but wait for others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuq.scheduler.core.device import DeviceState, Program
from gpuq.scheduler.core.estimates import unknown
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.commands import DispatchJob


class Marker(BaseJob):
    """The end of the jobs that `hold` names. Fails with the first unseen error that it `covers`."""

    def __init__(
        self,
        state: DeviceState,
        label: str,
        hold: Callable[[Marker], None],
        covers: Callable[[BaseJob], bool] | None = None,
    ) -> None:
        BaseJob.__init__(self, state, label)
        self.counted = False
        self.hold: Callable[[Marker], None] | None = hold
        self.covers = covers

    def describe(self) -> tuple[str | None, int]:
        return self.label if self.label == "synchronize" else None, 0

    def enter(self) -> None:
        hold, self.hold = self.hold, None
        assert hold is not None
        hold(self)

    def start(self) -> bool:
        covers, self.covers = self.covers, None
        if covers is not None and self.error is None:
            self.error = self.engine.failures.take(lambda job: job.id < self.id and covers(job))
        return True


class PrepareJob(BaseJob):
    """The end of a pipeline's creation."""

    def __init__(self, program: Program) -> None:
        BaseJob.__init__(self, program.opened.device, f"prepare {program.signature.name}")
        self.program: Program | None = program

    def describe(self) -> tuple[str, int]:
        return "prepare", 0

    def enter(self) -> None:
        program, self.program = self.program, None
        assert program is not None
        if program.header is None:
            self.depend(self.engine.workers.build(program, self))


class Bundle(BaseJob):
    """One call that takes several jobs. They enter the order together, and any one fails it."""

    def __init__(self, state: DeviceState, label: str, steps: list[BaseJob]) -> None:
        BaseJob.__init__(self, state, label)
        self.steps = steps

    def reserve(self) -> None:
        for step in self.steps:
            step.reserve()

    def enter(self) -> None:
        assert self.stream is not None
        for step in self.steps:
            step.group, step.internal = self, True
            self.engine.enter(step, self.stream, self.scope)
            self.depend(step)

    def leave(self) -> None:
        for step in self.steps:
            step.group = None
        self.steps = []

    def parts(self) -> list[BaseJob]:
        return self.steps

    def written(self) -> list[Any]:
        return [resource for step in self.steps for resource in step.written()]


class Group(Bundle):
    """`lead`, and the jobs that carry its data there and back through `temporaries`."""

    def __init__(
        self, before: list[BaseJob], lead: BaseJob, behind: list[BaseJob], temporaries: object
    ) -> None:
        Bundle.__init__(self, lead.state, lead.label, [*before, lead, *behind])
        self.lead = lead
        self.temporaries = temporaries  # must live until the jobs are queued

    def enter(self) -> None:
        self.lead.id = self.id  # so that the log has the job that the caller holds
        Bundle.enter(self)
        self.temporaries = None

    def parts(self) -> list[BaseJob]:
        return [self.lead, *(step for step in self.steps if step is not self.lead)]


class Trial(Group):
    """A dispatch that is timed in a batch of its own, whether or not timing is on.

    Both come from an estimate that no other job shares: an unknown job goes alone, and its estimate
    learns the time of that batch.
    """

    def __init__(self, call: BaseJob) -> None:
        lead = call.parts()[0]
        assert isinstance(lead, DispatchJob)
        Group.__init__(self, [], lead, [], call)
        if isinstance(call, Group):
            self.steps = call.steps
        self.estimate = lead.estimate = unknown()

    @property
    def gpu_time(self) -> float | None:
        return self.estimate.seconds if self.settled and self.failure is None else None

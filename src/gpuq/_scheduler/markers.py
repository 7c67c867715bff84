"""Jobs that do nothing but wait for others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuq._scheduler.job import Work
from gpuq._scheduler.port import DeviceState, Program


class Marker(Work):
    """The end of the jobs that `hold` names. Fails with the first unseen error that it `covers`."""

    def __init__(
        self,
        state: DeviceState,
        label: str,
        hold: Callable[[Marker], None],
        covers: Callable[[Work], bool] | None = None,
    ) -> None:
        Work.__init__(self, state, label)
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


class Prepare(Work):
    """The end of a pipeline's creation."""

    def __init__(self, program: Program) -> None:
        Work.__init__(self, program.port.device, f"prepare {program.signature.name}")
        self.program: Program | None = program

    def describe(self) -> tuple[str, int]:
        return "prepare", 0

    def enter(self) -> None:
        program, self.program = self.program, None
        assert program is not None
        if program.header is None:
            self.depend(self.engine.chores.build(program, self))


class Group(Work):
    """One call that takes several jobs: `lead`, and those that carry its data there and back.

    They enter the order together. The group fails with the first of their errors.
    """

    def __init__(self, before: list[Work], lead: Work, behind: list[Work]) -> None:
        Work.__init__(self, lead.state, lead.label)
        self.steps = [*before, lead, *behind]
        self.lead = lead

    def reserve(self) -> None:
        for step in self.steps:
            step.reserve()

    def enter(self) -> None:
        assert self.stream is not None
        self.lead.id = self.id  # so that the log has the job that the caller holds
        for step in self.steps:
            step.group, step.internal = self, True
            self.engine.enter(step, self.stream, self.scope)
            self.depend(step)

    def leave(self) -> None:
        for step in self.steps:
            step.group = None
        self.steps = []

    def parts(self) -> list[Work]:
        return [self.lead, *(step for step in self.steps if step is not self.lead)]

    def written(self) -> list[Any]:
        return [resource for step in self.steps for resource in step.written()]

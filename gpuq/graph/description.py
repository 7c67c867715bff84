"""What the job log is told of a graph's steps."""

from __future__ import annotations

from functools import cached_property

from gpuq.graph.capture import Step
from gpuq.log.outline import Outline, StepInfo
from gpuq.scheduler.core.job import BaseJob


class Description:
    """A graph's stages share one. It costs nothing until a replay is logged by its steps."""

    def __init__(self, steps: list[Step]) -> None:
        self.count = len(steps)
        self._steps = steps

    @cached_property
    def infos(self) -> dict[BaseJob, StepInfo]:
        infos: dict[BaseJob, StepInfo] = {}
        for number, step in enumerate(self._steps, 1):
            job, (kind, nbytes) = step.job, step.job.describe()
            info = infos[step] = StepInfo(number, job.device.index, job.label, kind or "", nbytes)
            info.earlier = sorted({infos[each].number for each in step.earlier})
            info.named = [each.logged_as for each in step.outside]
            info.uses = [
                (span.resource.serial, span.lo, span.hi, access.writes)
                for span, access in step.uses()
                if span.lo < span.hi
            ]
        return infos

    @cached_property
    def outline(self) -> Outline:
        return Outline(list(self.infos.values()))

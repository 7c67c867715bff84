"""Makes a job that can be run from a captured one, which is only a model."""

from __future__ import annotations

from typing import Any

from gpuq.memory.borrows import ArrayBorrow
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.commands import CopyJob, DispatchJob, FillJob
from gpuq.scheduler.jobs.dispatch import Extras, GeneralDispatchJob
from gpuq.scheduler.jobs.host import TransferJob
from gpuq.scheduler.jobs.images import ImageUse, Sampled, TexelView
from gpuq.scheduler.jobs.operands import Staged


def twin(model: BufferJob) -> BufferJob:
    """A new job like `model`. It shares the spans, but nothing that changes as a job runs."""
    assert model.opened is not None
    parts = _Parts()
    if isinstance(model, TransferJob):
        return TransferJob(
            model.opened, model.label, parts.of(model.source), parts.of(model.target)
        )
    assert isinstance(model, CopyJob | DispatchJob)
    arrays = None if model.arrays is None else parts.all(model.arrays)
    job: Any = type(model)(model.opened, model.label, model.spans, model.accesses, arrays)
    if isinstance(model, CopyJob):
        job.bind(parts.of(model.source), parts.of(model.target), model.nbytes)
        if isinstance(model, FillJob) and model.source is None:
            job.repeat(model.word)
    else:
        job.bind(model.launch, parts.all(model.bound or []))
        if isinstance(model, GeneralDispatchJob) and model.extras is not None:
            job.extend(parts.of(model.extras))
    assert isinstance(job, BufferJob)
    return job


class _Parts:
    """Copies a job's operands. One that it has twice is copied once."""

    def __init__(self) -> None:
        self._made: dict[object, object] = {}

    def of(self, model: object) -> Any:
        if model not in self._made:
            self._made[model] = self._make(model)
        return self._made[model]

    def all(self, models: list[Any]) -> list[Any]:
        return [self.of(model) for model in models]

    def _make(self, model: object) -> object:
        match model:
            case ArrayBorrow():
                return ArrayBorrow(model.array, False, model.label, None)
            case Staged():
                return Staged(self.of(model.borrow), model.nbytes, model.loads)
            case Sampled():
                return Sampled(self.of(model.image_use), model.sampler)
            case TexelView():
                return TexelView(self.of(model.source), model.nbytes, model.format)
            case ImageUse():
                image_use = ImageUse(model.span)
                image_use.writes = model.writes
                return image_use
            case Extras():
                extras = Extras()
                extras.grid, extras.pointers = model.grid, model.pointers
                extras.image_uses, extras.views = self.all(model.image_uses), self.all(model.views)
                return extras
        return model

"""Makes a job that can be run from a captured one, which is only a model."""

from __future__ import annotations

from typing import Any

from gpuq.memory.borrows import Claim
from gpuq.scheduler.jobs.buffer_job import DataJob
from gpuq.scheduler.jobs.commands import Copy, Dispatch, Fill
from gpuq.scheduler.jobs.dispatch import Extras, GeneralDispatch
from gpuq.scheduler.jobs.host import Transfer
from gpuq.scheduler.jobs.images import Picture, Sampled, TexelView
from gpuq.scheduler.jobs.operands import Staged


def twin(model: DataJob) -> DataJob:
    """A new job like `model`. It shares the spans, but nothing that changes as a job runs."""
    assert model.port is not None
    parts = _Parts()
    if isinstance(model, Transfer):
        return Transfer(model.port, model.label, parts.of(model.source), parts.of(model.target))
    assert isinstance(model, Copy | Dispatch)
    arrays = None if model.arrays is None else parts.all(model.arrays)
    job: Any = type(model)(model.port, model.label, model.spans, model.accesses, arrays)
    if isinstance(model, Copy):
        job.bind(parts.of(model.source), parts.of(model.target), model.nbytes)
        if isinstance(model, Fill) and model.source is None:
            job.repeat(model.word)
    else:
        job.bind(model.launch, parts.all(model.bound or []))
        if isinstance(model, GeneralDispatch) and model.extras is not None:
            job.extend(parts.of(model.extras))
    assert isinstance(job, DataJob)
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
            case Claim():
                return Claim(model.array, False, model.label, None)
            case Staged():
                return Staged(self.of(model.claim), model.nbytes, model.loads)
            case Sampled():
                return Sampled(self.of(model.picture), model.sampler)
            case TexelView():
                return TexelView(self.of(model.source), model.nbytes, model.format)
            case Picture():
                picture = Picture(model.span)
                picture.writes = model.writes
                return picture
            case Extras():
                extras = Extras()
                extras.grid, extras.pointers = model.grid, model.pointers
                extras.pictures, extras.views = self.all(model.pictures), self.all(model.views)
                return extras
        return model

"""One call of an op: checking its buffers, finding its script, and queuing that script's jobs."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from gpuq._errors import ArgumentError, ClosedError
from gpuq.data.buffer import Buffer, allocate
from gpuq.data.checks import misplaced, to_pattern
from gpuq.launch.affinity import check_home
from gpuq.launch.call import dispatch_job
from gpuq.ops.script import DType, Form, Script, Shape
from gpuq.runtime.context import current
from gpuq.runtime.handles import Device
from gpuq.scheduler.core.estimates import Estimate
from gpuq.scheduler.jobs.commands import FillJob
from gpuq.scheduler.jobs.operands import Span
from gpuq.scheduler.jobs.routing import copy_job
from gpuq.tuning.trial import time_alone

# Writing a script takes far longer than a small op's jobs do.
_scripts: dict[Hashable, Script] = {}
_MOST_SCRIPTS = 1024
_MOST_KEPT_STEPS = 64


class OpCall:
    """Checks the buffers before anything is queued, and picks the device as `dispatch` would."""

    def __init__(self, op: str, out: Buffer | None, **given: Buffer) -> None:
        self.op = op
        self.inputs = list(given.values())
        if out is not None:
            given["out"] = out
        self._check_kinds(given)
        self.out = out
        self._choose_device(given)

    def _check_kinds(self, given: dict[str, Buffer]) -> None:
        for name, value in given.items():
            if not isinstance(value, Buffer):
                raise misplaced(f"{self.op}: '{name}'", value, "a Buffer, as gpuq.asarray makes")

    def _choose_device(self, given: dict[str, Buffer]) -> None:
        context = current()
        self.scope = context.scope
        buffer = self.inputs[0] if self.out is None else self.out
        self.state = state = context.choose_device(None, buffer._span.resource.home)
        self.device: Device = state.handle
        for name, buffer in given.items():
            if buffer._span.resource.home is not state:
                check_home(f"{self.op}: '{name}'", buffer._span.resource.home, state)
        state.monitor.check_open()
        for name, buffer in given.items():
            if buffer._span.resource.freed:
                raise ClosedError(
                    f"{self.op}: '{name}' has been freed. Free it after its last use."
                )
        self.forms = [(buffer._shape, buffer._dtype) for buffer in self.inputs]

    def run(self, write: Callable[..., None], *options: Hashable) -> Buffer:
        return self.queue(self.script(write, *options))

    def script(self, write: Callable[..., None], *options: Hashable) -> Script:
        """That of `write(script, *forms, *options)`, which must depend on nothing else."""
        info, largest = self.state.info, self.state.largest
        # A DeviceInfo is slow to hash. The script keeps it alive, so its id is not used again.
        key = (self.op, id(info), largest, *self.forms, *options)
        script = _scripts.get(key)
        if script is None:
            script = Script(self.op, info, largest)
            write(script, *[Form(*each) for each in self.forms], *options)
            if len(_scripts) >= _MOST_SCRIPTS:
                _scripts.clear()
            if len(script.steps) <= _MOST_KEPT_STEPS:
                _scripts[key] = script
        return script

    def queue(self, script: Script, estimates: list[Estimate] | None = None) -> Buffer:
        """Gives the result. With `estimates`, each dispatch is timed by one that is added there."""
        out, buffers, forms = self.out, self.inputs.copy(), script.buffers
        if out is not None and self._can_write(out, forms[script.result]):
            buffers.append(out)
        for shape, dtype in forms[len(buffers) :]:
            buffers.append(allocate(shape, dtype, self.state, self.scope))
        opened, jobs = self.state.open(), []
        for action, slices, values, threads in script.steps:
            views = []
            for slot, offset, size, dtype in slices:
                views.append(_view(buffers[slot], offset, size, dtype))
            if not isinstance(action, str):
                jobs.append(dispatch_job(action, (*views, *values), threads, self.device, self.op))
                if estimates is not None:
                    estimates.append(time_alone(jobs[-1]))
            elif action == "copy":
                jobs.append(copy_job(opened, "copy", views[0]._span, views[1]._span))
            else:
                pattern = to_pattern(values[0], views[0]._dtype)
                jobs.append(FillJob(opened, "fill", pattern, views[0]._span))
        result = buffers[script.result]
        if out is not None and out is not result:
            jobs.append(copy_job(opened, "copy", result._span, out._span))
        if jobs:
            current().submit_all(jobs)
        return result if out is None else out

    def _can_write(self, out: Buffer, result: Form) -> bool:
        """Whether the result can go straight there. Raises if it cannot go there at all."""
        if out._dtype != result.dtype or (
            out._shape != result.shape and _squeezed(out._shape) != _squeezed(result.shape)
        ):
            raise ArgumentError(
                f"{self.op}: 'out' is {out.dtype} of shape {out.shape}, but the result is "
                f"{result.dtype} of shape {result.shape}. Pass such a buffer, or leave out= out."
            )
        for each in self.inputs:  # noqa: SIM110
            if out._span.overlaps(each._span):
                return False
        return True


def _view(buffer: Buffer, offset: int, size: int, dtype: DType) -> Buffer:
    span, nbytes = buffer._span, size * dtype.itemsize
    if nbytes != span.hi - span.lo:
        span = Span(span.resource, span.lo + offset, span.lo + offset + nbytes)
    elif dtype is buffer._dtype and buffer._shape == (size,):
        return buffer
    return buffer._alias(span, (size,), dtype)


def _squeezed(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]

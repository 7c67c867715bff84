"""One call of an op: checking its buffers, finding its script, and queuing that script's jobs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuq._errors import ArgumentError, ClosedError
from gpuq.data.buffer import Buffer, allocate, is_same
from gpuq.data.checks import misplaced
from gpuq.launch.affinity import check_home
from gpuq.launch.views import shares_bytes
from gpuq.ops.maps import copy
from gpuq.ops.script import APART, OVERLAPPING, SAME, Script
from gpuq.ops.steps import LinkedStep
from gpuq.runtime.context import current
from gpuq.scheduler.core.device import DeviceState, OpenDevice
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.operands import Span

# Writing a script takes far longer than a small op's jobs do.
_scripts: dict[OpenDevice, dict[Any, LinkedScript]] = {}
_MOST_SCRIPTS = 4096
_MOST_KEPT_STEPS = 128
_APART, _SAME, _OVERLAPPING = APART, SAME, OVERLAPPING
_NONE: tuple[Any, ...] = ()


class LinkedScript:
    """A script, with all that its steps can work out ahead for one open device."""

    def __init__(self, script: Script, given: int) -> None:
        slots = {id(each): slot for slot, each in enumerate(script.buffers)}
        self.stand_ins = script.buffers
        self.made = script.buffers[given:]
        self.results = [slots[id(each)] for each in script.results]
        self.steps = [LinkedStep(script, step) for step in script.steps]
        self.moves = any([step.moves for step in self.steps])  # noqa: C419


class OpCall:
    """Checks the buffers before anything is queued, and picks the device as `dispatch` would.

    `outs` has a buffer or None for each of the first results.
    """

    def __init__(
        self,
        op: str,
        names: tuple[str, ...],
        inputs: tuple[Any, ...],
        outs: tuple[Any, ...],
        device: DeviceState | None = None,
    ) -> None:
        self.op = op
        self.names = names
        self.inputs = inputs
        self.outs = outs
        self.buffers: list[Any] = []  # the outs that are given, the inputs, and then those it makes
        for out in outs:
            if out is not None:
                self.buffers.append(out)
        self.buffers += inputs
        self.scalars = self.numbers = _NONE  # as the caller gave them, and as a kernel takes them
        self.context = current()
        self._check(device)

    def run(self, write: Callable[..., None], options: tuple[Any, ...]) -> Any:
        """Queue the script that `write(script, *inputs, *options)` writes, and give its result."""
        return self.queue(self.script(write, options, options))

    def script(
        self, write: Callable[..., None], key: tuple[Any, ...], options: tuple[Any, ...]
    ) -> LinkedScript:
        """It must depend on nothing but the `key` that stands for the options, and the layouts."""
        alignment, parts = self.state.alignment, [self.op, write, key]
        for buffer in self.buffers:
            parts.append(buffer._shape)
            parts.append(buffer._dtype)
            parts.append(buffer._strides)
            parts.append(buffer._span.lo & alignment - 1)
        for out in self.outs:
            for buffer in self.inputs:
                parts.append(None if out is None else _lies(out, buffer))
        opened, whole = self.state.open(), tuple(parts)
        scripts = _scripts.get(opened)
        if scripts is None:
            scripts = _make_room(opened)
        linked = scripts.get(whole)
        if linked is None:
            linked = self._written(write, options)
            if len(scripts) >= _MOST_SCRIPTS:  # an LRU would slow each call
                scripts.clear()
            if len(linked.steps) <= _MOST_KEPT_STEPS:
                scripts[whole] = linked
        if len(self.outs) > 1:
            self._check_outs_apart()
        return linked

    def jobs(self, linked: LinkedScript) -> list[BaseJob]:
        """They need `buffers` to live until they are queued."""
        buffers, targets = self.buffers, None
        for buffer in linked.made:
            buffers.append(allocate(buffer._shape, buffer._dtype, self.state, self.context.scope))
        if linked.moves:
            targets = _targets(linked.stand_ins, buffers)
        jobs = []
        for step in linked.steps:
            jobs.append(step.job(buffers, targets, self.scalars, self.numbers))
        return jobs

    def queue(self, linked: LinkedScript) -> Any:
        """Gives the result, or a tuple if there are several."""
        jobs = self.jobs(linked)
        if jobs:
            self.context.submit_all(jobs)
        if len(linked.results) == 1:
            return self.buffers[linked.results[0]]
        return tuple([self.buffers[slot] for slot in linked.results])

    def _check(self, device: DeviceState | None) -> None:
        buffers = self.buffers
        for position in range(len(buffers)):
            if type(buffers[position]) is not Buffer:
                way_out = "a Buffer, as gpuq.asarray makes"
                raise misplaced(self._label(position), buffers[position], way_out)
        buffer = buffers[0]
        self.state = state = self.context.choose_device(device, buffer._span.resource.home)
        state.monitor.check_open()
        for position in range(len(buffers)):
            buffer = buffers[position]
            if buffer._span.resource.home is not state and device is None:
                check_home(self._label(position), buffer._span.resource.home, state)
            if buffer._span.resource.freed:
                raise ClosedError(
                    f"{self._label(position)} has been freed. Free it after its last use."
                )

    def _check_outs_apart(self) -> None:
        outs = self.buffers[: len(self.buffers) - len(self.inputs)]
        for position in range(len(outs)):
            for earlier in outs[:position]:
                if shares_bytes(outs[position], earlier):
                    raise ArgumentError(
                        f"{self.op}: two buffers in out= overlap, so one result would be lost. "
                        "Give each its own."
                    )

    def _label(self, position: int) -> str:
        position -= len(self.buffers) - len(self.inputs)
        return f"{self.op}: '{'out' if position < 0 else self.names[position]}'"

    def _written(self, write: Callable[..., None], options: tuple[Any, ...]) -> LinkedScript:
        state = self.state
        script, same = Script(self.op, state.info, state.largest, state), {}
        for out in self.outs:
            if out is None:
                script.outs.append(None)
                continue
            stand_in, lies = script.takes(out), [_lies(out, each) for each in self.inputs]
            script.outs.append((stand_in, max(lies, default=_APART)))
            same.update({at: stand_in for at, each in enumerate(lies) if each == _SAME})
        inputs = [script.takes(each, same.get(at)) for at, each in enumerate(self.inputs)]
        write(script, *inputs, *options)
        for result, out in script.deliveries:
            copy(script, result, out)
        return LinkedScript(script, len(self.buffers))


def _lies(out: Buffer, given: Buffer) -> int:
    if not out._span.overlaps(given._span):
        return _APART
    return _SAME if is_same(out, given) else _OVERLAPPING


def _targets(stand_ins: list[Buffer], buffers: list[Buffer]) -> dict[Resource, Span]:
    targets = {}
    for slot in range(len(buffers)):
        stand_in, buffer = stand_ins[slot], buffers[slot]
        span = buffer._span
        targets[stand_in._span.resource] = Span(span.resource, span.lo - stand_in._span.lo, span.hi)
    return targets


def _make_room(opened: OpenDevice) -> dict[Any, LinkedScript]:
    """Forget the scripts of devices that are gone."""
    for other in list(_scripts):
        if other.device.opened is not other or other.device.monitor.closed:
            _scripts.pop(other, None)
    return _scripts.setdefault(opened, {})

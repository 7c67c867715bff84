"""`dispatch`: from a call to a job in the order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuq._arrays import misplaced
from gpuq._binder import Binder, stage_all
from gpuq._buffer import Buffer, check_addressable
from gpuq._context import Context, current, mixed
from gpuq._errors import ArgumentError
from gpuq._graph.capture import Captured
from gpuq._image import Image, SampledImage
from gpuq._kernel import Kernel
from gpuq._plan import INDIRECT, Plan, Target
from gpuq._scheduler.commands import Dispatch
from gpuq._scheduler.general import Extras, GeneralDispatch
from gpuq._scheduler.job import Work
from gpuq._scheduler.markers import Prepare, Trial
from gpuq._scheduler.operands import READ, UPDATE, Access, Span, Staged
from gpuq._scheduler.port import DeviceState
from gpuq._unbound import check_addresses, grid_span, take_pointers

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuq._handles import Device, Job

_ndarray = np.ndarray
_Kernel = Kernel
_NO_SPANS: list[Span] = []


def dispatch(
    kernel: Kernel,
    /,
    *args: Any,
    threads: int | Sequence[int] | None = None,
    groups: int | Sequence[int] | Buffer | None = None,
    device: Device | int | None = None,
    name: str | None = None,
    after: Iterable[Job[Any]] = (),
    reads: Iterable[Buffer] = (),
    writes: Iterable[Buffer] = (),
    **named: Any,
) -> Job[None]:
    """Run `kernel`, after every earlier job that touches the same bytes. Awaiting it is optional.

        await gpuq.dispatch(saxpy, x, y, a=2.0, n=1000, threads=1000)

    Args:
        *args: One for each of `kernel.bindings`, then the push constants in declared order. A
            binding takes a Buffer, a numpy array or an Image; a list of those for a descriptor
            array; a dict for a uniform block; or None for a dummy. An array that the kernel writes
            holds the result once the job is done: leave it alone until then. A pointer among the
            push constants takes a Buffer. One `bytes` in place of them all is the raw block.
        threads: How many invocations, as an int or (x, y, z). Rounded up to whole workgroups.
        groups: How many workgroups, or a Buffer of three uint32 that says so when the job runs.
            Give exactly one of `threads` and `groups`.
        device: Where to run. By default the active device, else that of the first buffer that is
            written, else of the first that is read, else device 0. Data follows the job.
        name: What logs and errors call the job. By default the kernel's name.
        after: Jobs to follow, beyond those that the buffers imply. If one fails, so does this.
        reads: Further buffers that the kernel reads, through their addresses.
        writes: The same, for those that it may also write.
        **named: Any argument, by its name in the shader. A name that is one of the keywords above
            takes a trailing underscore.

    Raises:
        ArgumentError: An argument does not fit the kernel or the device. Nothing was queued.
        UnsupportedError: The device lacks something that the kernel needs.
    """
    plan = _plan_of(kernel)
    if name is not None and not isinstance(name, str):
        raise misplaced(f"{plan.name}: name= (a shader's own is spelt name_)", name, "a str")
    extra = None
    if reads is not _NONE or writes is not _NONE:
        extra = _extra(plan, "writes", writes, UPDATE) + _extra(plan, "reads", reads, READ)
    followed = None if after is _NONE else _listed(plan, "after", after, Work, "a Job")
    return _dispatch(plan, args, named, threads, groups, device, name, followed, extra)  # type: ignore[return-value]


def _dispatch(
    plan: Plan,
    args: tuple[Any, ...],
    named: dict[str, Any],
    threads: Any,
    groups: Any,
    device: Any,
    name: str | None,
    after: list[Work] | None,
    extra: list[tuple[Span, Access]] | None,
) -> Work:
    context = current()
    job = _job(context, plan, args, named, threads, groups, device, name, extra)
    if after:
        follow(job, after, context)
    return context.submit(job)


def trial(
    kernel: Kernel, args: tuple[Any, ...], named: dict[str, Any], threads: Any, device: Any
) -> Job[None]:
    """A dispatch that runs in a batch by itself, and has a `gpu_time` even with timing off."""
    context = current()
    job = Trial(_job(context, _plan_of(kernel), args, named, threads, None, device, None, None))
    return context.submit(job)  # type: ignore[return-value]


def follow(job: Work, producers: list[Work], context: Context) -> None:
    """Apply `after=`."""
    for producer in producers:
        if producer.engine is not job.engine:
            raise mixed(f"{job.label}: {producer!r}, in after=,", job.engine, producer.engine)
        if isinstance(producer, Captured) and producer.capture is not context.capturing():
            raise ArgumentError(
                f"{job.label}: {producer!r}, in after=, is part of a recording that this call is "
                "not part of. Follow the job that graph.replay() returns."
            )
    job.parts()[0].after = producers


_NONE = ()


def _job(
    context: Context,
    plan: Plan,
    args: tuple[Any, ...],
    named: dict[str, Any],
    threads: Any,
    groups: Any,
    device: Any,
    name: str | None,
    extra: list[tuple[Span, Access]] | None,
) -> Work:
    if named or len(args) != plan.count:
        args = plan.arrange(args, named)
    if plan.lists:
        plan, args = plan.spread(args)
    if name is None:
        name = plan.name
    extras, unbound = None, extra
    if plan.pointers or type(groups) is Buffer:
        extras, extra = Extras(), []
        args = take_pointers(plan, args, extras, extra)
        if type(groups) is Buffer:
            extras.grid, groups = grid_span(plan, groups), INDIRECT
            extra.append((extras.grid, READ))
        extra = extra + (unbound or []) or None
    state = _choose_device(context, plan, args, device, extra)
    if extras is not None and extras.pointers:
        check_addressable(state)
    if unbound is not None and plan.signature.address_access != "none":
        check_addresses(plan, unbound, state)
    port = state.open()
    target = plan.target(port)
    call = plan.call(target, args, threads, groups, _volume(plan, args))

    binder = None
    arrays: list[Staged] | None
    spans = _bind_in_place(plan, target, args) if extra is None else None
    if spans is not None:
        bound: list[Any] = spans
        accesses, arrays, extras = plan.accesses, None, None
    elif extra is None and (arrays := stage_all(plan, target, args, call.total)) is not None:
        bound, spans, accesses, extras = arrays, _NO_SPANS, (), None
    else:
        binder = Binder(target, name, call.total, extras)
        binder.bind(plan, args, extra)
        bound, extras = binder.bound, binder.extras
        spans, accesses, arrays = binder.spans, tuple(binder.accesses), binder.arrays or None
    if target.pushes and extras is None:
        job = Dispatch(port, name, spans, accesses, arrays)
        job.bind(call.launch, bound)
    else:
        job = general = GeneralDispatch(port, name, spans, accesses, arrays)
        general.bind(call.launch, bound)
        if extras is not None:
            general.extend(extras)
    return job if binder is None else binder.wrap(job)


def prepare(kernel: Kernel, device: Device | int | None) -> Work:
    """`Kernel.prepare`."""
    context = current()
    state = context.place(device, None)
    job = Prepare(_plan_of(kernel).target(state.open()).program)
    state.engine.enqueue(job, context.scope)
    return job


def _plan_of(kernel: Any) -> Plan:
    if not isinstance(kernel, _Kernel):
        raise misplaced("dispatch: the first argument", kernel, "a gpuq.Kernel")
    plan = kernel._plan
    if plan is None:
        plan = kernel._plan = Plan(kernel._signature, None)
    return plan  # type: ignore[no-any-return]


def _choose_device(
    context: Context,
    plan: Plan,
    args: tuple[Any, ...],
    device: Any,
    extra: list[tuple[Span, Access]] | None,
) -> DeviceState:
    """Also checks that the buffers may meet."""
    home: DeviceState | None = None
    rank = -1  # of the use that `home` comes from: none, a read, a write
    alike = True
    for parameter in plan.parameters:
        buffer = _buffer_in(args[parameter.position])
        if buffer is not None:
            access = parameter.access
            use = 0 if access is None else 2 if access.writes else 1
            alike = alike and (home is None or home is buffer._span.resource.home)
            if use > rank:
                home, rank = buffer._span.resource.home, use
        elif parameter.access is None:
            _check_unused(parameter.label, args[parameter.position])
    if extra is not None:
        for span, access in extra:
            use = 2 if access.writes else 1
            if use > rank:
                home, rank = span.resource.home, use
    state = context.place(device, home)
    if home is not None and not (alike and state is home and extra is None):
        _check_homes(plan, args, extra, state)
    return state


def _buffer_in(value: Any) -> Buffer | None:
    """The buffer that holds an argument's data, if one does."""
    if type(value) is Buffer:
        return value
    if type(value) is _ndarray:
        return None
    image = value.image if isinstance(value, SampledImage) else value
    return image._texels if isinstance(image, Image) else None


def _check_unused(label: str, value: Any) -> None:
    """A number here means that the arguments have slipped by one."""
    if value is not None and not isinstance(value, _ndarray | Mapping):
        raise misplaced(label, value, "a Buffer or a numpy array, or None since it is unused")


def _check_homes(
    plan: Plan, args: tuple[Any, ...], extra: list[tuple[Span, Access]] | None, state: DeviceState
) -> None:
    for parameter in plan.parameters:
        buffer = _buffer_in(args[parameter.position])
        if buffer is not None:
            check_home(parameter.label, buffer._span.resource.home, state)
    for span, _ in extra or ():
        check_home(f"{plan.name}: a buffer that is not bound", span.resource.home, state)


def check_home(label: str, home: DeviceState, state: DeviceState) -> None:
    if home.engine is not state.engine:
        raise mixed(label, home.engine, state.engine)
    if home is not state and not home.engine.migrate:
        raise ArgumentError(
            f"{label} is on {home}, but the job runs on {state}, and the scheduler has "
            f"migrate=False. Pass buffer.to({state.index}), or use device={home.index}."
        )


def _volume(plan: Plan, args: tuple[Any, ...]) -> int:
    nbytes = 0
    for position in range(plan.bindings):
        value = args[position]
        buffer = _buffer_in(value)
        if buffer is not None:
            nbytes += buffer._span.hi - buffer._span.lo
        elif isinstance(value, _ndarray):
            nbytes += value.nbytes
    return nbytes


def _bind_in_place(plan: Plan, target: Target, args: tuple[Any, ...]) -> list[Span] | None:
    """The spans to bind, if every argument is a buffer that the device takes as it is."""
    spans = []
    for parameter in plan.parameters:
        if parameter.access is not None:
            value = args[parameter.position]
            if type(value) is not Buffer or not parameter.block:
                return None
            buffer = value
            span = buffer._span
            nbytes = parameter.size(buffer._dtype, buffer._shape)
            target.check_range(parameter, nbytes)
            if not nbytes or nbytes != span.hi - span.lo or not target.aligned(parameter, span.lo):
                return None
            spans.append(span)
    return spans


def _extra(plan: Plan, keyword: str, buffers: Any, access: Access) -> list[tuple[Span, Access]]:
    return [(each._span, access) for each in _listed(plan, keyword, buffers, Buffer, "a Buffer")]


def _listed(plan: Plan, keyword: str, given: Any, kind: type, noun: str) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, kind) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise misplaced(f"{plan.name}: an item of {keyword}=", item, noun)
    return items

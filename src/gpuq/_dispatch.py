"""`dispatch`: from a call to a job in the order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuq._arrays import misplaced
from gpuq._binder import Binder
from gpuq._buffer import Buffer
from gpuq._context import Context, current, mixed
from gpuq._errors import ArgumentError
from gpuq._kernel import Kernel
from gpuq._plan import Plan, Target
from gpuq._scheduler.commands import Dispatch
from gpuq._scheduler.engine import Engine
from gpuq._scheduler.job import Work
from gpuq._scheduler.markers import Prepare
from gpuq._scheduler.operands import READ, UPDATE, Access, Span
from gpuq._scheduler.port import DeviceState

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
    groups: int | Sequence[int] | None = None,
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
            binding takes a Buffer or a numpy array. An array that the kernel writes holds the
            result once the job is done: leave it alone until then. One `bytes` in place of the
            push constants is the raw block.
        threads: How many invocations, as an int or (x, y, z). Rounded up to whole workgroups.
        groups: How many workgroups. Give exactly one of `threads` and `groups`.
        device: Where to run. By default the active device, else that of the first buffer that is
            written, else of the first that is read, else device 0. Data follows the job.
        name: What logs and errors call the job. By default the kernel's name.
        after: Jobs to follow, beyond those that the buffers imply. If one fails, so does this.
        reads: Further buffers to order the job by, as if it read them.
        writes: The same, as if it read and wrote them.
        **named: Any argument, by its name in the shader. A name that is one of the keywords above
            takes a trailing underscore.

    Raises:
        ArgumentError: An argument does not fit the kernel or the device. Nothing was queued.
        UnsupportedError: The device lacks something that the kernel needs.
    """
    plan = _plan_of(kernel)
    if named or len(args) != plan.count:
        args = plan.arrange(args, named)
    if name is None:
        name = plan.name
    elif not isinstance(name, str):
        raise misplaced(f"{plan.name}: name= (a shader's own is spelt name_)", name, "a str")
    extra = None
    if reads is not _NONE or writes is not _NONE:
        extra = _extra(plan, "writes", writes, UPDATE) + _extra(plan, "reads", reads, READ)
    followed = None if after is _NONE else _listed(plan, "after", after, Work, "a Job")
    return _dispatch(plan, args, threads, groups, device, name, followed, extra)  # type: ignore[return-value]


_NONE = ()


def _dispatch(
    plan: Plan,
    args: tuple[Any, ...],
    threads: Any,
    groups: Any,
    device: Any,
    name: str,
    after: list[Work] | None,
    extra: list[tuple[Span, Access]] | None,
) -> Work:
    context = current()
    state = _choose_device(context, plan, args, device, extra)
    engine: Engine = state.engine
    port = state.open()
    target = plan.target(port)
    call = plan.call(target, args, threads, groups)

    binder = None
    spans = _bind_in_place(plan, target, args) if extra is None else None
    if spans is not None:
        bound: list[Any] = spans
        job = Dispatch(port, name, spans, plan.accesses, None)
    else:
        binder = Binder(target, name, call.total)
        binder.bind(plan, args)
        if extra is not None:
            for span, access in extra:
                binder.spans.append(span)
                binder.accesses.append(access)
        bound = binder.bound
        if binder.spans:
            job = Dispatch(port, name, binder.spans, tuple(binder.accesses), binder.arrays or None)
        else:  # the fewer lists a pending job holds, the less often the collector runs
            arrays: list[Any] = bound if len(bound) == len(binder.arrays) else binder.arrays
            job = Dispatch(port, name, _NO_SPANS, (), arrays)
    job.bind(call.launch, bound)
    if after:
        for producer in after:
            if producer.engine is not engine:
                raise mixed(f"{plan.name}: {producer!r}, in after=,", engine, producer.engine)
        job.after = after
    whole = job if binder is None else binder.wrap(job)
    engine.enqueue(whole, context.scope)
    return whole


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
        plan = kernel._plan = Plan(kernel._signature)
    return plan  # type: ignore[no-any-return]


def _choose_device(
    context: Context,
    plan: Plan,
    args: tuple[Any, ...],
    device: Any,
    extra: list[tuple[Span, Access]] | None,
) -> DeviceState:
    """Also checks that each binding has a buffer or an array, and that the buffers may meet."""
    home: DeviceState | None = None
    rank = -1  # of the use that `home` comes from: none, a read, a write
    alike = True
    for parameter in plan.parameters:
        value = args[parameter.position]
        if type(value) is Buffer:
            buffer = value
            access = parameter.access
            use = 0 if access is None else 2 if access.writes else 1
            alike = alike and (home is None or home is buffer._span.resource.home)
            if use > rank:
                home, rank = buffer._span.resource.home, use
        elif not isinstance(value, _ndarray):
            raise misplaced(parameter.label, value, "a Buffer or a numpy array")
    if home is None and extra:
        home = extra[0][0].resource.home
    state = context.place(device, home)
    if home is not None and not (alike and state is home and extra is None):
        _check_homes(plan, args, extra, state)
    return state


def _check_homes(
    plan: Plan, args: tuple[Any, ...], extra: list[tuple[Span, Access]] | None, state: DeviceState
) -> None:
    for parameter in plan.parameters:
        value = args[parameter.position]
        if isinstance(value, Buffer):
            check_home(parameter.label, value._span.resource.home, state)
    for span, _ in extra or ():
        check_home(f"{plan.name}: a buffer in reads= or writes=", span.resource.home, state)


def check_home(label: str, home: DeviceState, state: DeviceState) -> None:
    if home.engine is not state.engine:
        raise mixed(label, home.engine, state.engine)
    if home is not state and not home.engine.migrate:
        raise ArgumentError(
            f"{label} is on {home}, but the job runs on {state}, and the scheduler has "
            f"migrate=False. Pass buffer.to({state.index}), or use device={home.index}."
        )


def _bind_in_place(plan: Plan, target: Target, args: tuple[Any, ...]) -> list[Span] | None:
    """The spans to bind, if every argument is a buffer that the device takes as it is."""
    spans = []
    for parameter in plan.parameters:
        if parameter.access is not None:
            value = args[parameter.position]
            if type(value) is not Buffer:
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

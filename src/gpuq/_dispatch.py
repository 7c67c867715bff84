"""`dispatch`: from a call to a job in the order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gpuq._arrays import misplaced
from gpuq._binder import Binder
from gpuq._buffer import Buffer
from gpuq._context import Context, current, mixed
from gpuq._errors import ArgumentError
from gpuq._graph.capture import Captured
from gpuq._homes import choose_device
from gpuq._kernel import Kernel
from gpuq._plan import Call, Plan, Target
from gpuq._scheduler.commands import Dispatch
from gpuq._scheduler.general import Extras, GeneralDispatch
from gpuq._scheduler.job import Work
from gpuq._scheduler.markers import Prepare, Trial
from gpuq._scheduler.operands import READ, UPDATE, Access, Span, Staged
from gpuq._shortcuts import bind_in_place, stage_all, volume
from gpuq._unbound import Unbound

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuq._handles import Device, Job

_Kernel = Kernel
_NONE = ()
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
    listed = None
    if reads is not _NONE or writes is not _NONE:
        listed = _uses(plan, "writes", writes, UPDATE) + _uses(plan, "reads", reads, READ)
    context = current()
    job = _job(context, plan, args, named, threads, groups, device, name, listed)
    if after is not _NONE:
        follow(job, _listed(plan, "after", after, Work, "a Job"), context)
    return context.submit(job)  # type: ignore[return-value]


def prepare(kernel: Kernel, device: Device | int | None) -> Work:
    """`Kernel.prepare`."""
    context = current()
    state = context.place(device, None)
    job = Prepare(_plan_of(kernel).target(state.open()).program)
    state.engine.enqueue(job, context.scope)
    return job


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
    job.parts()[0].after = producers or None


def _job(
    context: Context,
    plan: Plan,
    args: tuple[Any, ...],
    named: dict[str, Any],
    threads: Any,
    groups: Any,
    device: Any,
    name: str | None,
    listed: list[tuple[Span, Access]] | None,
) -> Work:
    """Check the call, choose its device, and bind its arguments. None of this takes the lock."""
    if named or len(args) != plan.count:
        args = plan.arrange(args, named)
    if plan.lists:
        plan, args = plan.spread(args)
    label = plan.name if name is None else name
    unbound, uses = None, None
    if listed or plan.pointers or type(groups) is Buffer:
        unbound = Unbound(plan, args, groups, listed or [])
        args, groups, uses = unbound.args, unbound.groups, unbound.uses or None
    state = choose_device(context, plan, args, device, uses)
    if unbound is not None:
        unbound.check(state)
    target = plan.target(state.open())
    call = plan.call(target, args, threads, groups, volume(plan, args))

    if uses is None:
        spans = bind_in_place(plan, target, args)
        if spans is not None:
            return _command(target, label, call, spans, spans, plan.accesses, None, None)
        arrays = stage_all(plan, target, args, call.total)
        if arrays is not None:
            return _command(target, label, call, arrays, _NO_SPANS, (), arrays, None)
    binder = Binder(target, label, call.total, None if unbound is None else unbound.extras)
    binder.bind(plan, args, uses)
    accesses, arrays = tuple(binder.accesses), binder.arrays or None
    job = _command(target, label, call, binder.bound, binder.spans, accesses, arrays, binder.extras)
    return binder.wrap(job)


def _command(
    target: Target,
    label: str,
    call: Call,
    bound: list[Any],
    spans: list[Span],
    accesses: tuple[Access, ...],
    arrays: list[Staged] | None,
    extras: Extras | None,
) -> Dispatch:
    if target.pushes and extras is None:
        plain = Dispatch(target.port, label, spans, accesses, arrays)
        plain.bind(call.launch, bound)
        return plain
    general = GeneralDispatch(target.port, label, spans, accesses, arrays)
    general.bind(call.launch, bound)
    if extras is not None:
        general.extend(extras)
    return general


def _plan_of(kernel: Any) -> Plan:
    if not isinstance(kernel, _Kernel):
        raise misplaced("dispatch: the first argument", kernel, "a gpuq.Kernel")
    plan = kernel._plan
    if plan is None:
        plan = kernel._plan = Plan(kernel._signature, None)
    return plan  # type: ignore[no-any-return]


def _uses(plan: Plan, keyword: str, buffers: Any, access: Access) -> list[tuple[Span, Access]]:
    return [(each._span, access) for each in _listed(plan, keyword, buffers, Buffer, "a Buffer")]


def _listed(plan: Plan, keyword: str, given: Any, kind: type, noun: str) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, kind) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise misplaced(f"{plan.name}: an item of {keyword}=", item, noun)
    return items

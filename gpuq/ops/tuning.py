"""Finding the fastest tiling for a product.

A product may be many dispatches, each of them short and known to be safe. So it is raced as it is,
with none of the probes that an unknown kernel needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from anyio.to_thread import run_sync

from gpuq._errors import ArgumentError
from gpuq.data.transfers import download, empty, fill, upload
from gpuq.ops.call import LinkedScript, OpCall
from gpuq.ops.matrices import matmul, product_of, tiling_for
from gpuq.ops.tilings import contenders
from gpuq.runtime.context import current
from gpuq.runtime.scope import part_of_scope
from gpuq.scheduler.core.estimates import Estimate
from gpuq.scheduler.jobs.dispatch import DispatchJob
from gpuq.scheduler.jobs.group import lead_of
from gpuq.tuning import store
from gpuq.tuning.compare import gap
from gpuq.tuning.race import race, stages
from gpuq.tuning.report import Report
from gpuq.tuning.trial import time_alone

if TYPE_CHECKING:
    from gpuq.data.buffer import Buffer
    from gpuq.memory.raw import Array
    from gpuq.ops.dtypes import DType
    from gpuq.ops.script import Shape

_OP, _NAMES = "tune_matmul", ("a", "b")


async def tune(a: Buffer, b: Buffer) -> str:
    if current().capturing():
        raise ArgumentError(
            f"{_OP} runs kernels and waits for them, so it cannot be recorded. Tune first, and "
            "record ops.matmul."
        )
    device = OpCall(_OP, _NAMES, (a, b), ()).state.handle
    product = product_of(_OP, a.shape, a.dtype, b.shape, b.dtype)
    tiling = partial(tiling_for, device.info, product.working, product.lengths)
    usual = tiling(None)
    if product.idle:
        return usual.name
    others = contenders(device.info, product.working, *product.lengths[1:])
    names = tuple(dict.fromkeys(each.name for each in (usual, *others)))
    stored = await run_sync(store.reload, device, product.key)
    if stored is not None and {*names} <= {*stored.candidates}:
        return tiling(stored.choice).name

    # A product of bools is nearly all true, which would hide a wrong count.
    dtype = product.working if product.dtype.kind == "b" else product.dtype
    a, b, out = (empty(shape, dtype, device=device) for shape in (a.shape, b.shape, product.shape))
    call = partial(OpCall, _OP, _NAMES, (a, b), (out,), device._state)
    scripts = {name: await run_sync(call().script, matmul, (name,), (name,)) for name in names}
    for seed, operand in enumerate((a, b)):
        await upload(await run_sync(_signs, seed, operand.shape, dtype), out=operand)
    measure = partial(_seconds, call, scripts)
    report = await run_sync(Report, "matmul", len(names) + stages(len(names)))
    try:
        times, expected = {}, None
        for name in names:
            fill(out, 0)
            (seconds,) = await measure([name])
            actual = await download(out)
            expected = actual if expected is None else expected
            worst = await run_sync(gap, "out", expected, actual)
            if worst.size > 0:
                report.drop(name, f"its output differs: {worst.where}.")
            else:
                times[name] = seconds
            report.tick()
        choice, seconds = await race(times, measure, report.tick)
    finally:
        report.close()
    await run_sync(store.save, device, product.key, store.Result(choice, seconds, names))
    return choice


def _signs(seed: int, shape: Shape, dtype: DType) -> Array:
    """-1, 0 and 1, whose sums are exact in any order, so that every right kernel agrees.

    The caller's data will not do: zeros pass any kernel, and terms that cancel fail a right one.
    """
    return np.random.default_rng(seed).integers(-1, 2, shape, np.int8).astype(dtype)


async def _seconds(
    call: Callable[[], OpCall], scripts: dict[str, LinkedScript], names: Sequence[str]
) -> list[float]:
    """They are queued together, so that the GPU does not idle between them."""
    estimates: list[list[Estimate]] = [[] for _ in names]
    async with part_of_scope():
        for name, own in zip(names, estimates, strict=True):
            made = call()
            jobs = made.jobs(scripts[name])
            own += [time_alone(job) for job in jobs if isinstance(lead_of(job), DispatchJob)]
            if jobs:
                current().submit_all(jobs)
    return [sum(each.seconds for each in own) for own in estimates]

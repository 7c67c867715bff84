"""Finding the fastest tiling for a product.

A product may be many dispatches, and only reads the caller's data. So it is raced as it is, with
none of the scratch copies and probes that an unknown kernel needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt
from typing import TYPE_CHECKING

from anyio.to_thread import run_sync

from gpuq._ops.matmul import Matmul
from gpuq._ops.tilings import BY_NAME, contenders
from gpuq._transfers import download, fill
from gpuq._tuning import store
from gpuq._tuning.compare import gap
from gpuq._tuning.race import race, stages
from gpuq._tuning.report import Report

if TYPE_CHECKING:
    from gpuq._buffer import Buffer
    from gpuq._handles import Job

# `gap` allows for the rounding of about this many terms. That of more grows as their root.
_TERMS_IN_TOLERANCE = 1024


async def tune(a: Buffer, b: Buffer) -> str:
    product = Matmul("tune_matmul", a, b, None)
    device, usual = product.call.device, product.usual_tiling()
    if product.idle:
        return usual.name
    others = contenders(device.info, product.working, *product.lengths[1:])
    names = tuple(dict.fromkeys(each.name for each in (usual, *others)))
    stored = await run_sync(store.reload, device, product.key)
    if stored is not None and {*names} <= {*stored.candidates}:
        return product.tiling().name

    report = await run_sync(Report, "matmul", len(names) + stages(len(names)))
    try:
        trials = _Trials(product)
        choice, seconds = await race(await trials.qualify(names, report), trials.time, report.tick)
    finally:
        report.close()
    await run_sync(store.save, device, product.key, store.Result(choice, seconds, names))
    return choice


class _Trials:
    def __init__(self, product: Matmul) -> None:
        self.product = product
        self.target = product.call.empty(product.shape, product.dtype)
        # The caller's other tasks may write to the operands meanwhile.
        product.a, product.b = (each.to(product.call.device) for each in (product.a, product.b))

    async def qualify(self, names: Sequence[str], report: Report) -> dict[str, float]:
        """A first time for each tiling whose result is that of the first."""
        tolerance = max(1, sqrt(self.product.lengths[3] / _TERMS_IN_TOLERANCE))
        times, expected = {}, None
        for name in names:
            fill(self.target, 0)
            (seconds,) = await self.time([name])
            actual = await download(self.target)
            expected = actual if expected is None else expected
            worst = await run_sync(gap, "out", expected, actual)
            if worst.size > tolerance:
                report.drop(name, f"its output differs: {worst.where}.")
            else:
                times[name] = seconds
            report.tick()
        return times

    async def time(self, names: Sequence[str]) -> list[float]:
        """They are queued together, so that the GPU does not idle between them."""
        runs: list[list[Job[None]]] = []
        for name in names:
            self.product.call.trials = []
            self.product.queue(self.target, BY_NAME[name])
            runs.append(self.product.call.trials)
        for jobs in runs:
            for job in jobs:
                await job
        return [sum(job.gpu_time or 0.0 for job in jobs) for jobs in runs]

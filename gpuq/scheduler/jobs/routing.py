"""Picks the job that takes bytes from one place to another."""

from __future__ import annotations

import numpy as np

from gpuq.data.buffer import Buffer, new_span
from gpuq.memory.borrows import ArrayBorrow, ConstantArray
from gpuq.memory.staging import SMALL_BYTES
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.commands import CopyJob, FillJob
from gpuq.scheduler.jobs.host import TransferJob
from gpuq.scheduler.jobs.operands import READ, REPLACE, Span, Staged

# A fill that Vulkan cannot do itself starts from about this many staged bytes.
_SEED_BYTES = 4096
_BYTE = np.dtype(np.uint8)


def upload_job(opened: OpenDevice, label: str, borrow: ArrayBorrow, target: Span) -> BaseJob:
    if borrow.nbytes > SMALL_BYTES:
        return TransferJob(opened, label, borrow, target)
    staged = Staged(borrow, borrow.nbytes, True)
    job = CopyJob(opened, label, [target], (REPLACE,), [staged])
    job.bind(staged, target, borrow.nbytes)
    return job


def download_job(opened: OpenDevice, label: str, source: Span, borrow: ArrayBorrow) -> BaseJob:
    # A transfer reads a spilled buffer where it is. A command would bring all of it back first.
    if borrow.nbytes > SMALL_BYTES or None in source.resource.replicas:
        return TransferJob(opened, label, source, borrow)
    staged = Staged(borrow, borrow.nbytes, False)
    job = CopyJob(opened, label, [source], (READ,), [staged])
    job.bind(source, staged, borrow.nbytes)
    return job


def copy_job(opened: OpenDevice, label: str, source: Span, target: Span) -> BaseJob:
    """A copy between spans that do not overlap."""
    origin, goal = source.resource, target.resource
    if origin.latest is not opened.device or (
        origin is not goal
        and origin.room(opened.memory) + goal.room(opened.memory) > opened.limit // 2
    ):
        return TransferJob(opened, label, source, target)
    job = CopyJob(opened, label, [source, target], (READ, REPLACE), None)
    job.bind(source, target, source.hi - source.lo)
    return job


def fill_job(opened: OpenDevice, label: str, pattern: bytes, target: Span) -> BaseJob:
    nbytes = target.hi - target.lo
    word = (pattern * 4)[:4]
    if not (target.lo | nbytes) % 4 and pattern * 4 == word * len(pattern):
        job = FillJob(opened, label, [target], (REPLACE,), None)
        job.bind(None, target, nbytes)
        job.repeat(int(np.frombuffer(word, np.uint32)[0]))
        return job
    seed = (pattern * max(1, _SEED_BYTES // len(pattern)))[:nbytes]
    borrow = ArrayBorrow(np.frombuffer(seed, _BYTE).view(ConstantArray), False, label, None)
    staged = Staged(borrow, len(seed), True)
    job = FillJob(opened, label, [target], (REPLACE,), [staged])
    job.bind(staged, target, nbytes)
    return job


def temporary(opened: OpenDevice, nbytes: int) -> Buffer:
    """A buffer for one call's own use. Keep it until its jobs are queued."""
    span = new_span(nbytes, opened.device, None)
    span.resource.private = True
    return Buffer(span, (nbytes,), _BYTE, None)

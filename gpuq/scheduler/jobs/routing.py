"""Picks the job that takes bytes from one place to another."""

from __future__ import annotations

import numpy as np

from gpuq.memory.borrows import ArrayBorrow, ConstantArray
from gpuq.memory.staging import SMALL_BYTES
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.commands import CopyJob, FillJob
from gpuq.scheduler.jobs.operands import Span, Staged
from gpuq.scheduler.jobs.transfer import TransferJob, outsize

_SMALL_BYTES = SMALL_BYTES
# Up to here, copying an array costs the scheduler's thread less than queueing the copy would.
_BRIEF_BYTES = 128 << 10


def upload_job(opened: OpenDevice, label: str, borrow: ArrayBorrow, target: Span) -> BaseJob:
    """A small array is read during the call, unless the caller must leave it alone anyway."""
    if borrow.nbytes > (_BRIEF_BYTES if borrow.covered else _SMALL_BYTES):
        return TransferJob(opened, label, borrow, target)
    if outsize(target, opened.memory):
        copied = ArrayBorrow(np.array(borrow.view), False, borrow.label, None)
        return TransferJob(opened, label, copied, target)
    return CopyJob(opened, label, Staged(borrow, borrow.nbytes, True), target)


def download_job(opened: OpenDevice, label: str, source: Span, borrow: ArrayBorrow) -> BaseJob:
    if borrow.nbytes > _BRIEF_BYTES:
        return TransferJob(opened, label, source, borrow)
    return TransferJob(opened, label, source, Staged(borrow, borrow.nbytes, False))


def copy_job(opened: OpenDevice, label: str, source: Span, target: Span) -> BaseJob:
    """A copy between spans that do not overlap. Either job is right wherever the bytes end up."""
    origin, memory = source.resource, opened.memory
    room = _room(source, memory) + _room(target, memory)
    if origin.latest is not opened.device or room > memory.largest // 2:
        return TransferJob(opened, label, source, target)
    return CopyJob(opened, label, source, target)


def fill_job(opened: OpenDevice, pattern: bytes, target: Span) -> BaseJob:
    if not outsize(target, opened.memory):
        return FillJob(opened, "fill", pattern, target)
    count = (target.hi - target.lo) // len(pattern)
    repeated = np.broadcast_to(np.frombuffer(pattern, np.uint8), (count, len(pattern)))
    borrow = ArrayBorrow(repeated.view(ConstantArray), False, "fill", None)
    return TransferJob(opened, "fill", borrow, target)


def _room(span: Span, memory: DeviceMemory) -> int:
    return span.hi - span.lo if span.resource.form is None else span.resource.room(memory)

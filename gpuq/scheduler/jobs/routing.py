"""Picks the job that takes bytes from one place to another."""

from __future__ import annotations

import numpy as np

from gpuq.data.buffer import Buffer, new_span
from gpuq.memory.borrows import Claim, Constant
from gpuq.memory.staging import SMALL_BYTES
from gpuq.scheduler.core.device import Port
from gpuq.scheduler.core.job import Work
from gpuq.scheduler.jobs.commands import Copy, Fill
from gpuq.scheduler.jobs.host import Transfer
from gpuq.scheduler.jobs.operands import READ, REPLACE, Span, Staged

# A fill that Vulkan cannot do itself starts from about this many staged bytes.
_SEED_BYTES = 4096
_BYTE = np.dtype(np.uint8)


def inward(port: Port, label: str, claim: Claim, target: Span) -> Work:
    if claim.nbytes > SMALL_BYTES:
        return Transfer(port, label, claim, target)
    staged = Staged(claim, claim.nbytes, True)
    job = Copy(port, label, [target], (REPLACE,), [staged])
    job.bind(staged, target, claim.nbytes)
    return job


def outward(port: Port, label: str, source: Span, claim: Claim) -> Work:
    # A transfer reads a spilled buffer where it is. A command would bring all of it back first.
    if claim.nbytes > SMALL_BYTES or None in source.resource.replicas:
        return Transfer(port, label, source, claim)
    staged = Staged(claim, claim.nbytes, False)
    job = Copy(port, label, [source], (READ,), [staged])
    job.bind(source, staged, claim.nbytes)
    return job


def across(port: Port, label: str, source: Span, target: Span) -> Work:
    """A copy between spans that do not overlap."""
    origin, goal = source.resource, target.resource
    if origin.latest is not port.device or (
        origin is not goal and origin.room(port.place) + goal.room(port.place) > port.limit // 2
    ):
        return Transfer(port, label, source, target)
    job = Copy(port, label, [source, target], (READ, REPLACE), None)
    job.bind(source, target, source.hi - source.lo)
    return job


def repeated(port: Port, label: str, pattern: bytes, target: Span) -> Work:
    nbytes = target.hi - target.lo
    word = (pattern * 4)[:4]
    if not (target.lo | nbytes) % 4 and pattern * 4 == word * len(pattern):
        job = Fill(port, label, [target], (REPLACE,), None)
        job.bind(None, target, nbytes)
        job.repeat(int(np.frombuffer(word, np.uint32)[0]))
        return job
    seed = (pattern * max(1, _SEED_BYTES // len(pattern)))[:nbytes]
    claim = Claim(np.frombuffer(seed, _BYTE).view(Constant), False, label, None)
    staged = Staged(claim, len(seed), True)
    job = Fill(port, label, [target], (REPLACE,), [staged])
    job.bind(staged, target, nbytes)
    return job


def temporary(port: Port, nbytes: int) -> Buffer:
    """A buffer for one call's own use. Keep it until its jobs are queued."""
    span = new_span(nbytes, port.device, None)
    span.resource.private = True
    return Buffer(span, (nbytes,), _BYTE, None)

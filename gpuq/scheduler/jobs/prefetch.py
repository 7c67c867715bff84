"""Bytes that another device will need go to the host in their producer's own batch.

They are moved on from there in the batch of the job that needs them, so a short hop takes no
submission of its own. If that job is yet to be called, the bytes that another device took the last
time are prefetched all the same.
"""

from __future__ import annotations

from functools import partial

from gpuq.memory import bounce
from gpuq.memory.pool import Block
from gpuq.memory.ranges import Ranges
from gpuq.memory.storage import Replica
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.chunks import grow
from gpuq.scheduler.jobs.moves import Move
from gpuq.scheduler.jobs.operands import Span
from gpuq.scheduler.jobs.routes import in_bounce

_MOST_PREFETCHES = 16  # behind one job
_MOST_UNCLAIMED_BYTES = 4 << 20
_MOST_REPLICAS = 256  # of a buffer, past which none is prefetched


def prefetch(producer: BufferJob) -> bool:
    """It has just been sent. Have what other devices need of it go along.

    Whatever is left out, for its size or for want of a bounce buffer, is moved at their turn.
    Returns whether a job on another device follows it.
    """
    made: dict[tuple[Resource, int, int], Replica | None] = {}
    followed = False
    for follower in (producer.followers or []) + [producer.follower]:
        if not isinstance(follower, BufferJob) or follower.device is producer.device:
            continue
        followed = True
        if producer.error is not None or follower.error is not None:
            continue
        for key in _handed_on(producer, follower):
            if key not in made and len(made) < _MOST_PREFETCHES:
                made[key] = _prefetch(producer, follower, Span(key[0], key[1], key[2]))
            replica = made.get(key)
            if replica is not None:
                replica.pins += 1
                follower.prefetched = (follower.prefetched or []) + [replica]
    if producer.in_demand and not followed and producer.error is None:
        _anticipate(producer)
    return followed


def _anticipate(producer: BufferJob) -> None:
    """Each range is tried once for each time that it is taken, so little is wasted."""
    opened = producer.opened
    for position in range(len(producer.spans)):
        span, access = producer.spans[position], producer.accesses[position]
        taken = None if span.resource.taken is None else span.resource.taken.get(opened.memory)
        if taken is None or not access.writes or access.remote:
            continue
        for lo, hi in taken.within(span.lo, span.hi)[:_MOST_PREFETCHES]:
            if opened.ahead.pool.used + hi - lo <= _MOST_UNCLAIMED_BYTES:
                _prefetch(producer, None, Span(span.resource, lo, hi))
        taken.remove(span.lo, span.hi)


def _handed_on(producer: BufferJob, follower: BufferJob) -> list[tuple[Resource, int, int]]:
    """The ranges that one writes and the other needs."""
    written: dict[Resource, Ranges] = {}
    for position in range(len(producer.spans)):
        span, access = producer.spans[position], producer.accesses[position]
        if access.writes and not access.remote:
            written.setdefault(span.resource, Ranges()).add(span.lo, span.hi)
    needed: dict[Resource, Ranges] = {}
    for position in range(len(follower.spans)):
        span, access = follower.spans[position], follower.accesses[position]
        if span.resource in written and (access.reads if access.remote else not access.replaces):
            for lo, hi in written[span.resource].within(span.lo, span.hi):
                needed.setdefault(span.resource, Ranges()).add(lo, hi)
    return [(resource, lo, hi) for resource, ranges in needed.items() for lo, hi in ranges.all()]


def _prefetch(producer: BufferJob, follower: BufferJob | None, span: Span) -> Replica | None:
    opened, resource, nbytes = producer.opened, span.resource, span.hi - span.lo
    if nbytes > bounce.CHUNK_BYTES or len(resource.replicas) > _MOST_REPLICAS:
        return None
    source = span.replica(opened.memory)
    assert source.block is not None
    if source.block.allocation.address:  # the host can read it where it is
        return None
    block = opened.ahead.pool.take(nbytes)
    if block is None:
        grow(opened, opened.ahead, producer, False)
        return None
    # Pages outlast a lost device. Its own memory does only while it seems to have a job.
    borrowed = in_bounce(block, None).pages is None
    if borrowed and follower is None:
        opened.ahead.pool.give(block)
        return None
    target = resource.add(Replica(resource, None, block, span.lo, span.hi))
    target.source, target.unclaimed = opened.memory, follower is None
    target.release = partial(_give_back, opened, block, borrowed)
    opened.live += borrowed
    found = [(source, span.lo, span.hi)]
    Move("move", follower or producer, opened, resource, found, target).launch_behind(producer)
    return target


def _give_back(opened: OpenDevice, block: Block, borrowed: bool) -> None:
    opened.ahead.pool.give(block)
    opened.live -= borrowed

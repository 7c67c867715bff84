"""The job that brings a replica up to date, and how other jobs wait for it or start it."""

from __future__ import annotations

from collections.abc import Callable

from gpuq.memory import raw
from gpuq.memory.ranges import Ranges
from gpuq.memory.storage import DeviceMemory, Replica
from gpuq.scheduler.core.device import OpenDevice
from gpuq.scheduler.core.hazards import Resource
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.buffer_job import BufferJob
from gpuq.scheduler.jobs.chunks import Chunk, Transfer
from gpuq.scheduler.jobs.routes import Piece, Route, in_bounce

# Up to here, copying on the spot costs the scheduler's thread less than queueing the copy would,
# and a device's copy holds up no kernel noticeably.
_BRIEF_BYTES = 128 << 10
# So few ranges are moved by a job each, which can share a batch with the job that needs them.
_FEW_RANGES = 4

Found = tuple[Replica, int, int]
copy_now = raw.copy


class Move(Transfer):
    """Copies the `found` ranges of a resource to its replica `target`, for the sake of `cause`.

    They are valid there from when its last step is sent, so whoever would use them must follow it
    until it retires. `then` runs under the lock at that point.
    """

    def __init__(
        self,
        kind: str,
        cause: BufferJob,
        opened: OpenDevice,
        resource: Resource,
        found: list[Found],
        target: Replica,
    ) -> None:
        self.init_transfer(opened, f"{kind} for {cause.name}", [], (), None)
        self.kind = kind
        self.then: Callable[[BaseJob], None] | None = None
        self.resource = resource  # these three until it retires
        self.found = found
        self.target = target
        self.ranges = Ranges()
        self.nbytes = 0
        self.landed = False
        self.stream, self.flow = cause.stream, cause.flow  # type: ignore[assignment]
        self.internal, self.counted, self.admitted = True, False, True
        self.leads = target.block is not None
        self.pinned = [target]
        for replica, lo, hi in found:
            self.ranges.add(lo, hi)
            self.nbytes += hi - lo
            if replica not in self.pinned:
                self.pinned.append(replica)
        cause.owner.spawn(self, cause)
        for replica in self.pinned:
            replica.pins += 1  # which is no use of it, as far as eviction goes
        resource.users += 1
        resource.moves += (self,)

    def launch(self) -> Move:
        pieces = []
        for replica, lo, hi in self.found:
            pieces.append(Piece(self.place(replica, lo), self.place(self.target, lo), hi - lo))
        self.begin(pieces, self.nbytes)
        self.feed(None)
        return self

    def launch_behind(self, producer: BufferJob) -> None:
        """Of one range, to a bounce buffer of the producer's device, on the producer's queue."""
        replica, lo, hi = self.found[0]
        assert self.target.block is not None and producer.flow is not None
        piece = Piece(self.place(replica, lo), in_bounce(self.target.block, self.opened), hi - lo)
        self.begin([], self.nbytes)
        self.pieces, self.route = None, Route(piece, self.grain, False)
        self.take_step()
        self.flow, self.level = producer.flow, producer.level + 1
        self.flow.push(self)

    def describe(self) -> tuple[str, int]:
        return self.kind, self.nbytes

    def queue_step(self) -> None:
        route = self.route
        assert route is not None
        while self.position < len(route.steps) and route.nbytes <= _BRIEF_BYTES:
            step = route.steps[self.position]
            if step.direction is not None:
                break
            copy_now(step.packed[0], step.packed[1], step.packed[2])
            self.position += 1
        if self.position < len(route.steps):
            Chunk.queue_step(self)
        else:
            route.release()
            self.route = None
            self.join(self.device.monitor.host)

    def hurries(self) -> bool:
        """The job that needs it will have to wait for that queue anyway."""
        assert self.route is not None
        last = self.position == len(self.route.steps)
        return last and self.target.memory is not None and self.nbytes <= _BRIEF_BYTES

    def take_turn(self) -> bool:
        goes = Chunk.take_turn(self)
        if goes and self.sent:
            self._land()
        return goes

    def fail(self, error: BaseException) -> None:
        Chunk.fail(self, error)
        if self.landed:
            self.landed = False
            for _, lo, hi in self.found:
                self.target.valid.remove(lo, hi)

    def leave(self) -> None:
        self._land()
        resource, replicas, target = self.resource, self.pinned or [], self.target
        if self.landed and target.release is None:
            for replica, lo, hi in self.found:
                self.device.bytes_moved += 0 if replica.memory is target.memory else hi - lo
        Chunk.leave(self)
        resource.moves = tuple([each for each in resource.moves if each is not self])
        for replica in replicas:
            if not resource.is_revisited(replica):
                resource.prune(replica)
        ranges = self.ranges.all()
        resource.changed(ranges[0][0], ranges[len(ranges) - 1][1])
        resource.leave()
        then, self.then, self.landed = self.then, None, False
        self.resource = self.found = self.target = None  # type: ignore[assignment]
        if then is not None:
            then(self)

    def _land(self) -> None:
        if self.error is None and not self.landed:
            self.landed = True
            for _, lo, hi in self.found:
                self.target.valid.add(lo, hi)


def follow_moves(job: BufferJob) -> None:
    """Of the bytes that it uses. Readers on two devices need not wait for each other's."""
    for position in range(len(job.spans)):
        span, access = job.spans[position], job.accesses[position]
        for move in span.resource.moves:
            if access.writes or access.remote or move.target.memory is job.opened.memory:
                _follow(job, move, span.lo, span.hi)


def _follow(job: BufferJob, move: Move, lo: int, hi: int) -> None:
    if move.ranges.within(lo, hi):
        if move.sent and job.shares_queue(move):
            job.level = max(job.level, move.level + 1)
        job.follow(move)


def fetch(job: BufferJob) -> None:
    """Start moving whatever the job needs and its replicas lack, unless another job has."""
    memory = job.opened.memory
    stale: dict[Replica, tuple[Resource, Ranges]] = {}
    for position in range(len(job.spans)):
        span, access = job.spans[position], job.accesses[position]
        resource = span.resource
        if resource.sole is None and not access.remote and not access.replaces:
            replica = span.replica(memory)
            for lo, hi in replica.valid.gaps(span.lo, span.hi):
                stale.setdefault(replica, (resource, Ranges()))[1].add(lo, hi)
                for move in resource.moves:
                    _follow(job, move, lo, hi)
    if job.waiting:
        return
    for replica, (resource, ranges) in stale.items():
        found = [each for lo, hi in ranges.all() for each in resource.sources(lo, hi, memory)]
        for each in found:
            _note_taken(resource, each[0], each[1], each[2], memory)
        for some in [[each] for each in found] if len(found) <= _FEW_RANGES else [found]:
            job.depend(Move("move", job, job.opened, resource, some, replica).launch())


def _note_taken(resource: Resource, replica: Replica, lo: int, hi: int, by: DeviceMemory) -> None:
    source = replica.source if replica.memory is None else replica.memory
    replica.unclaimed = False
    if source is not None and source is not by:
        if resource.taken is None:
            resource.taken = {}
        ranges = resource.taken.get(source)
        if ranges is None:
            ranges = resource.taken[source] = Ranges()
        if hi - lo <= _BRIEF_BYTES:
            ranges.add(lo, hi)

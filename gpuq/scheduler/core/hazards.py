"""Who must go first: the unfinished readers and writer of each byte range."""

from __future__ import annotations

from bisect import bisect_right
from typing import TYPE_CHECKING, Any

from gpuq.memory.storage import Place, Storage
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.job import Work

if TYPE_CHECKING:
    from gpuq.scheduler.core.scopes import ScopeState

# Finished jobs are swept out whenever a list has doubled, but not from lists shorter than this.
_SWEEP_FLOOR = 16
_MOST_SEGMENTS = 32
_MOST_READERS = 64


class Crowd:
    """Readers that several segments share, since a list for each would take quadratic time.

    The first job to write any of those segments follows them all, and then stands for them.
    """

    def __init__(self, readers: list[Work], older: Crowd | None) -> None:
        self.readers = readers
        self.older = older
        self.replaced = False

    def precede(self, job: Work) -> None:
        crowd: Crowd | None = self
        while crowd is not None:
            for reader in crowd.readers:
                job.follow(reader)
            older = crowd.older
            if not crowd.replaced:
                crowd.readers, crowd.older, crowd.replaced = [job], None, True
            crowd = older

    def unfinished(self) -> Crowd | None:
        crowd: Crowd | None = self
        while crowd is not None:
            while crowd.readers and crowd.readers[-1].retired:
                crowd.readers.pop()
            if crowd.readers:
                break
            crowd = crowd.older
        return crowd


class Segment:
    """Bytes with one history: the last job to write them, and those that read them since."""

    def __init__(self, writer: Work | None, readers: list[Work], crowd: Crowd | None) -> None:
        self.writer = writer
        self.readers = readers
        self.crowd = crowd  # further readers, from before it was split
        self.sweep_at = _SWEEP_FLOOR

    def read(self, job: Work) -> None:
        if self.writer is not None:
            job.follow(self.writer)
        if len(self.readers) > self.sweep_at:
            self.sweep()
        self.readers.append(job)

    def write(self, job: Work) -> None:
        if self.writer is not None:
            job.follow(self.writer)
        if self.readers:
            for reader in self.readers:
                job.follow(reader)
            self.readers = []
        if self.crowd is not None:
            self.crowd.precede(job)
            self.crowd = None
        self.writer = job

    def sweep(self) -> None:
        if self.writer is not None and self.writer.retired:
            self.writer = None
        self.readers = [reader for reader in self.readers if not reader.retired]
        self.sweep_at = _SWEEP_FLOOR + 2 * len(self.readers)
        if self.crowd is not None:
            self.crowd = self.crowd.unfinished()


class Resource(Storage):
    """A buffer's storage, with its history in the order of the calls.

    Segment i covers the bytes from `edges[i]` to `edges[i + 1]`.
    """

    def __init__(self, nbytes: int, home: DeviceState, scope: ScopeState | None) -> None:
        Storage.__init__(self, nbytes)
        self.home = home
        self.latest = home  # where the last job that was called writes it
        self.version = 0  # the id of that job
        self.scope = scope
        self.private = False  # a temporary, which only the call that made it can see
        self.lender: Place | None = None  # where an application holds the memory, if one does
        self.anchor: Place | None = None  # where its address was last given out
        self.edges = [0, nbytes]
        self.segments = [Segment(None, [], None)]
        self.sweep_at = _SWEEP_FLOOR
        self.author = 0  # for the log: the id of a finished job that wrote all of it
        self.users = 0  # unfinished jobs
        self.freed = False
        self.orphaned = False  # its last Buffer is gone
        self.keepers = 0  # graphs that need it all the same
        self.moves: list[Any] = []  # the moves and spills of it that are under way

    def vet(self, job: Work, writes: bool) -> None:
        """Raise if `job` may not use it so. Only one with a `lender` has any objection."""

    def order(self, job: Work, lo: int, hi: int, writes: bool) -> None:
        """Make `job` follow whatever its use of [lo, hi) conflicts with, and record that use."""
        if lo == hi:
            return
        if hi - lo == self.nbytes:
            first, last = 0, len(self.segments)
        else:
            if len(self.segments) > self.sweep_at:
                self._sweep()
            first = self._split(lo)
            last = self._split(hi)
        # A read of many segments is ordered as a write, which merges them. That costs some needless
        # waiting between readers, but keeps a loop that reads a growing prefix linear.
        writes = writes or last - first > _MOST_SEGMENTS
        for position in range(first, last):
            segment = self.segments[position]
            if segment.writer is None and job.record is not None and self.author:
                job.record.follows(self.author, None)
            if writes:
                segment.write(job)
            else:
                segment.read(job)
        if writes and last - first > 1:
            del self.segments[first + 1 : last], self.edges[first + 1 : last]

    def leave(self) -> None:
        """Note that a job which used it has retired."""
        self.users -= 1
        if self.users:
            return
        if len(self.segments) > 1:
            del self.segments[1:], self.edges[1:-1]
            self.author = 0
            self.segments[0].writer = self.segments[0].crowd = None
        segment = self.segments[0]
        if segment.writer is not None:
            self.author = segment.writer.id
        segment.writer = None
        if segment.readers:
            segment.readers = []
        if self.freed:
            self.clear()

    def free(self) -> None:
        if self.keepers and not self.freed:
            return
        self.freed = True
        if not self.users:
            self.clear()

    def _split(self, at: int) -> int:
        """The position of the segment that starts at `at`, which this makes if need be."""
        position = bisect_right(self.edges, at)
        if self.edges[position - 1] == at:
            return position - 1
        segment = self.segments[position - 1]
        segment.sweep()
        if len(segment.readers) > _MOST_READERS:
            segment.crowd, segment.readers = Crowd(segment.readers, segment.crowd), []
        self.edges.insert(position, at)
        half = Segment(segment.writer, segment.readers.copy(), segment.crowd)
        self.segments.insert(position, half)
        return position

    def _sweep(self) -> None:
        edges, segments, idle_before = [], [], False
        for position, segment in enumerate(self.segments):
            segment.sweep()
            idle = segment.writer is None and not segment.readers and segment.crowd is None
            if not (idle and idle_before):
                edges.append(self.edges[position])
                segments.append(segment)
            idle_before = idle
        self.edges, self.segments = [*edges, self.nbytes], segments
        self.sweep_at = _SWEEP_FLOOR + 2 * len(segments)

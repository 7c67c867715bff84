"""The count of unfinished jobs that `synchronize` waits on."""

from __future__ import annotations

from typing import Protocol


class Blockable(Protocol):
    """A job, as what holds it up sees it."""

    waiting: int

    def unblock(self) -> None: ...


class Epoch:
    """Counts the unfinished jobs since the last marker, and the epoch before as one more.

    So a marker waits for any number of jobs without an edge from each.
    """

    def __init__(self) -> None:
        self.pending = 0
        self.marker: Blockable | None = None
        self.next: Epoch | None = None

    def end(self, marker: Blockable) -> Epoch:
        """Hold `marker` until the jobs so far are done. Returns the epoch for later jobs."""
        if not self.pending:
            return self
        marker.waiting += 1
        self.marker = marker
        self.next = Epoch()
        self.next.pending = 1
        return self.next

    def leave(self) -> None:
        epoch = self
        epoch.pending -= 1
        while not epoch.pending and epoch.next is not None:
            ended, epoch = epoch, epoch.next
            assert ended.marker is not None
            ended.marker.unblock()
            ended.marker = ended.next = None
            epoch.pending -= 1

"""Whose turn it is: start-time fair queueing, by GPU time."""

from __future__ import annotations

from typing import Any, Final

PRIORITIES: Final = ("low", "normal", "high")
LOW, NORMAL, HIGH = range(3)
# Shares of GPU time. They are finite, so that no priority starves another.
_WEIGHTS = (1.0, 8.0, 64.0)


class Lane:
    """The jobs of one stream and priority that one rota could start now, oldest first."""

    def __init__(self, rota: Rota, priority: int) -> None:
        self.rota = rota
        self.priority = priority
        self.weight = _WEIGHTS[priority]
        # Not a deque: every task has a lane, and an empty deque takes 600 bytes.
        self.jobs: list[Any] = []
        self.head = 0
        self.served = 0.0  # seconds of GPU time over `weight`, on the rota's clock
        self.listed = False
        self.sibling: Lane | None = None  # the next of its stream
        self.rank = 0.0  # with `serial`, its key in the rota's heap
        self.serial = 0

    def precedes(self, other: Lane) -> bool:
        return self.rank < other.rank or (self.rank == other.rank and self.serial < other.serial)

    def due(self) -> float:
        """When a nominal millisecond of it would end, so that among equals the heavier is first."""
        return self.served + 0.001 / self.weight

    def push(self, job: Any) -> None:
        self.jobs.append(job)
        if not self.listed:
            self.rota.admit(self)

    def first(self) -> Any:
        return self.jobs[self.head]

    def pop(self) -> None:
        self.head += 1
        if self.head == 1 and len(self.jobs) == 1:
            self.jobs.pop()
            self.head = 0
        elif 2 * self.head >= len(self.jobs):
            del self.jobs[: self.head]
            self.head = 0

    def charge(self, seconds: float) -> None:
        self.served += seconds / self.weight


class Rota:
    """Gives turns to lanes, least served first.

    `ordered` says that what it starts runs in that order, as on one hardware queue.
    """

    def __init__(self, ordered: bool) -> None:
        self.ordered = ordered
        self.heap: list[Lane] = []  # not heapq, whose tuples would be a tenth of a small job's cost
        self.current: Lane | None = None
        self.clock = 0.0
        self.weight = 0.0  # of all listed lanes
        self.serial = 0

    def admit(self, lane: Lane) -> None:
        lane.listed = True
        # Idling earns just enough credit to go before a busy equal, whose account is at the clock.
        lane.served = max(lane.served, self.clock - 0.0005 / lane.weight)
        self.weight += lane.weight
        self._queue(lane)

    def turn(self) -> Lane | None:
        """The lane to take a job from. It keeps its turn until it is empty, or `end_turn`."""
        lane = self.current
        if lane is not None:
            if lane.jobs:
                return lane
            self.end_turn()
        while self.heap:
            lane = self._pop()
            if lane.due() > lane.rank:  # its last jobs took longer than it was charged
                self._queue(lane)
            else:
                self.clock = max(self.clock, lane.served)
                self.current = lane
                return lane
        return None

    def end_turn(self) -> None:
        lane, self.current = self.current, None
        if lane is None:
            return
        if lane.jobs:
            self._queue(lane)
        else:
            lane.listed = False
            self.weight -= lane.weight

    def charge(self, lane: Lane, seconds: float) -> None:
        lane.charge(seconds)
        # The clock must run even when only new lanes are served, or they would starve the rest.
        self.clock += seconds / self.weight

    def _queue(self, lane: Lane) -> None:
        self.serial += 1
        lane.rank, lane.serial = lane.due(), self.serial
        self.heap.append(lane)
        self._rise(lane, len(self.heap) - 1)

    def _pop(self) -> Lane:
        heap = self.heap
        first, last = heap[0], heap.pop()
        if heap:
            hole, child = 0, 1
            while child < len(heap):
                lane = heap[child]
                if child + 1 < len(heap):
                    other = heap[child + 1]
                    if other.precedes(lane):
                        lane, child = other, child + 1
                heap[hole] = lane
                hole, child = child, 2 * child + 1
            self._rise(last, hole)
        return first

    def _rise(self, lane: Lane, hole: int) -> None:
        while hole:
            parent = self.heap[(hole - 1) >> 1]
            if not lane.precedes(parent):
                break
            self.heap[hole] = parent
            hole = (hole - 1) >> 1
        self.heap[hole] = lane

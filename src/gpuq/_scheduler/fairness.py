"""Whose turn it is: start-time fair queueing, by GPU time."""

from __future__ import annotations

from heapq import heappop, heappush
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

    def push(self, job: Any) -> None:
        self.jobs.append(job)
        if not self.listed:
            self.rota.admit(self)

    def first(self) -> Any:
        return self.jobs[self.head]

    def pop(self) -> None:
        self.head += 1
        if 2 * self.head >= len(self.jobs):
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
        self.heap: list[tuple[float, int, float, Lane]] = []
        self.current: Lane | None = None
        self.clock = 0.0
        self.weight = 0.0  # of all listed lanes
        self.serial = 0

    def admit(self, lane: Lane) -> None:
        lane.listed = True
        lane.served = max(lane.served, self.clock)  # idling earns no credit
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
            _, _, served, lane = heappop(self.heap)
            if lane.served > served:  # its last jobs took longer than it was charged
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
        # Ranked by when a nominal millisecond would end, so that among equals the heavier wins.
        self.serial += 1
        heappush(self.heap, (lane.served + 0.001 / lane.weight, self.serial, lane.served, lane))

"""Whose turn it is: start-time fair queueing, by GPU time."""

from __future__ import annotations

from typing import Any, Final

PRIORITIES: Final = ("low", "normal", "high")
LOW, NORMAL, HIGH = range(3)
# Shares of GPU time. They are finite, so that no priority starves another.
_WEIGHTS = (1.0, 8.0, 64.0)


class Flow:
    """The jobs of one stream and priority that one fair queue could start now, oldest first."""

    def __init__(self, fair_queue: FairQueue, priority: int) -> None:
        self.fair_queue = fair_queue
        self.priority = priority
        self.weight = _WEIGHTS[priority]
        # Not a deque: every task has a flow, and an empty deque takes 600 bytes.
        self.jobs: list[Any] = []
        self.head = 0
        self.served = 0.0  # seconds of GPU time over `weight`, on the fair queue's clock
        self.listed = False
        self.sibling: Flow | None = None  # the next of its stream
        self.rank = 0.0  # with `serial`, its key in the fair queue's heap
        self.serial = 0

    def precedes(self, other: Flow) -> bool:
        return self.rank < other.rank or (self.rank == other.rank and self.serial < other.serial)

    def due(self) -> float:
        """When a nominal millisecond of it would end, so that among equals the heavier is first."""
        return self.served + 0.001 / self.weight

    def push(self, job: Any) -> None:
        self.jobs.append(job)
        if not self.listed:
            self.fair_queue.admit(self)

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


class FairQueue:
    """Gives turns to flows, least served first.

    `ordered` says that what it starts runs in that order, as on one hardware queue.
    """

    def __init__(self, ordered: bool) -> None:
        self.ordered = ordered
        self.heap: list[Flow] = []  # not heapq, whose tuples would be a tenth of a small job's cost
        self.current: Flow | None = None
        self.clock = 0.0
        self.weight = 0.0  # of all listed flows
        self.serial = 0
        self.in_flight = 0.0  # the budget of what it has started and is not yet seen to be done

    def admit(self, flow: Flow) -> None:
        flow.listed = True
        # Idling earns just enough credit to go before a busy equal, whose account is at the clock.
        flow.served = max(flow.served, self.clock - 0.0005 / flow.weight)
        self.weight += flow.weight
        self._queue(flow)

    def turn(self) -> Flow | None:
        """The flow to take a job from. It keeps its turn until it is empty, or `end_turn`."""
        flow = self.current
        if flow is not None:
            if flow.jobs:
                return flow
            self.end_turn()
        while self.heap:
            flow = self._pop()
            if flow.due() > flow.rank:  # its last jobs took longer than it was charged
                self._queue(flow)
            else:
                self.clock = max(self.clock, flow.served)
                self.current = flow
                return flow
        return None

    def end_turn(self) -> None:
        flow, self.current = self.current, None
        if flow is None:
            return
        if flow.jobs:
            self._queue(flow)
        else:
            flow.listed = False
            self.weight -= flow.weight

    def charge(self, flow: Flow, seconds: float) -> None:
        flow.charge(seconds)
        # The clock must run even when only new flows are served, or they would starve the rest.
        self.clock += seconds / self.weight

    def _queue(self, flow: Flow) -> None:
        self.serial += 1
        flow.rank, flow.serial = flow.due(), self.serial
        self.heap.append(flow)
        self._rise(flow, len(self.heap) - 1)

    def _pop(self) -> Flow:
        heap = self.heap
        first, last = heap[0], heap.pop()
        if heap:
            hole, child = 0, 1
            while child < len(heap):
                flow = heap[child]
                if child + 1 < len(heap):
                    other = heap[child + 1]
                    if other.precedes(flow):
                        flow, child = other, child + 1
                heap[hole] = flow
                hole, child = child, 2 * child + 1
            self._rise(last, hole)
        return first

    def _rise(self, flow: Flow, hole: int) -> None:
        while hole:
            parent = self.heap[(hole - 1) >> 1]
            if not flow.precedes(parent):
                break
            self.heap[hole] = parent
            hole = (hole - 1) >> 1
        self.heap[hole] = flow

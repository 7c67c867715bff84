"""Whose turn it is: start-time fair queueing, by GPU time."""

from __future__ import annotations

from time import perf_counter
from typing import Any, Final

PRIORITIES: Final = ("low", "normal", "high")
LOW, NORMAL, HIGH = range(3)
# Shares of GPU time. They are finite, so that no priority starves another.
WEIGHTS: Final = (1.0, 8.0, 64.0)


class Flow:
    """Jobs that one fair queue could start now, oldest first, and the time that they have had.

    A flow with `members` holds no jobs itself. It passes each of its turns on to the flows in that
    queue, whose `parent` it is. Flows with a `deadline` go in order of that, and not in turns.
    Once such a flow `expires`, its `fallback` becomes its parent, and it takes turns there.
    """

    def __init__(self, fair_queue: FairQueue, priority: int, parent: Flow | None) -> None:
        self.fair_queue = fair_queue
        self.priority = priority
        self.parent = parent
        self.members: FairQueue | None = None
        self.peers: FairQueue = fair_queue if parent is None else parent.members  # type: ignore[assignment]
        self.weight = WEIGHTS[priority]
        self.deadline = self.expires = 0.0
        self.fallback: Flow | None = None
        # Not a deque: every task has a flow, and an empty deque takes 600 bytes.
        self.jobs: list[Any] = []
        self.head = 0
        self.served = 0.0  # seconds of GPU time over `weight`, on the clock of its `peers`
        self.listed = False
        self.slicing: Any = None  # the last of its long jobs to have had a turn
        self.sibling: Flow | None = None  # the next of its owner's
        self.rank = 0.0  # with `serial`, its key in the heap of its `peers`
        self.serial = 0

    def precedes(self, other: Flow) -> bool:
        return self.rank < other.rank or (self.rank == other.rank and self.serial < other.serial)

    def due(self) -> float:
        """When a nominal millisecond of it would end, so that among equals the heavier is first."""
        return self.deadline or self.served + 0.001 / self.weight

    def push(self, job: Any) -> None:
        self.jobs.append(job)
        self.enlist()

    def enlist(self) -> None:
        flow: Flow | None = self
        while flow is not None and not flow.listed:
            flow.peers.admit(flow)
            flow = flow.parent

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
        """For what it has taken in its turn."""
        flow: Flow | None = self
        while flow is not None:
            flow.served += seconds / flow.weight
            # The clock must run even when only new flows are served, or they would starve the rest.
            flow.peers.clock += seconds / flow.peers.weight
            flow = flow.parent

    def correct(self, seconds: float) -> None:
        """Its jobs took so much longer than it was charged, or less."""
        flow: Flow | None = self
        while flow is not None:
            flow.served += seconds / flow.weight
            if flow.listed:  # or each wrong estimate would leave it further behind the clock
                flow.peers.clock += seconds / flow.peers.weight
            flow = flow.parent

    def reweigh(self, weight: float) -> None:
        """What it is owed, or owes, stays the same in seconds."""
        clock = self.peers.clock
        self.served = clock + (self.served - clock) * self.weight / weight
        if self.listed:
            self.peers.weight += weight - self.weight
        self.weight = weight


def parent_flow(fair_queue: FairQueue, priority: int, parent: Flow | None) -> Flow:
    flow = Flow(fair_queue, priority, parent)
    flow.members = FairQueue(False)
    return flow


def find_flow(flow: Flow | None, fair_queue: FairQueue, priority: int) -> Flow | None:
    """Search a chain of siblings. With 10,000 tasks, a list on the way is one more cache miss."""
    while flow is not None and (flow.fair_queue is not fair_queue or flow.priority != priority):
        flow = flow.sibling
    return flow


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
        while True:
            flow = self.current
            if flow is not None:
                if flow.jobs:
                    return flow
                if flow.members is not None and (member := flow.members.turn()) is not None:
                    return member
                self.end_turn()
            if not self.heap:
                return None
            flow = self._pop()
            if flow.fallback is not None and perf_counter() > flow.expires:
                self._demote(flow)
            elif flow.due() > flow.rank:  # its last jobs took longer than it was charged
                self._queue(flow)
            else:
                self.clock = max(self.clock, flow.served)
                self.current = flow

    def end_turn(self) -> None:
        flow, self.current = self.current, None
        if flow is None:
            return
        if flow.members is not None:
            flow.members.end_turn()
        if flow.jobs or (flow.members is not None and flow.members.heap):
            self._queue(flow)
        else:
            self._unlist(flow)

    def _unlist(self, flow: Flow) -> None:
        flow.listed = False
        self.weight = self.weight - flow.weight if self.heap else 0.0  # no rounding builds up

    def _demote(self, flow: Flow) -> None:
        """Work that goes on past its deadline must not stay ahead of all that could be in time."""
        assert flow.fallback is not None and flow.fallback.members is not None
        self._unlist(flow)
        flow.parent, flow.peers, flow.fallback = flow.fallback, flow.fallback.members, None
        flow.deadline = flow.served = 0.0
        flow.enlist()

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

"""The calls of a batched function that wait for their batch, and which of them go next."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Hashable
from contextvars import copy_context
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple

from gpuq.scheduler.core.estimates import BATCH_SECONDS
from gpuq.scheduler.core.fairness import NORMAL, WEIGHTS, FairQueue, Flow
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.scheduler.core.waiters import Sleeper

PENDING = object()


class Limits(NamedTuple):
    """On one batch."""

    size: int
    cost: float
    wait: float


class Caller:
    def __init__(self, item: object, key: Hashable, cost: float, scope: ScopeState | None) -> None:
        self.item = item
        self.key = key
        self.cost = cost
        self.scope = scope
        self.context = copy_context()
        active = scope and scope.active()
        self.priority = NORMAL if active is None else active.priority
        self.policy = policy = None if active is None else active.policy
        self.tenant = None if policy is None else policy.named
        self.deadline = inf if policy is None else policy.deadline
        self.serial = 0
        self.ripe_at = 0.0  # when it has waited long enough
        self.sleeper: Sleeper | None = None
        self.outcome: Any = PENDING

    def answer(self, outcome: object) -> None:
        self.outcome = outcome
        if self.sleeper is not None:
            self.sleeper.wake()


class _Kind:
    """The callers of one key. Its tenants take turns by cost, as they do on a device by time."""

    def __init__(self) -> None:
        self.count = 0
        self.cost = 0.0
        self.dearest = 0.0
        self.turns = FairQueue(False)
        self.flows: dict[tuple[str | None, int], Flow] = {}


class Waiting:
    """One loop's thread uses it."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.callers: OrderedDict[Caller, _Kind] = OrderedDict()  # oldest first
        self.of_tenant: Counter[str | None] = Counter()
        self._kinds: dict[Hashable, _Kind] = {}
        self._full: OrderedDict[_Kind, None] = OrderedDict()  # those with a whole batch
        self._serial = 0

    def add(self, caller: Caller, now: float) -> bool:
        """Returns whether a whole batch of its key is waiting."""
        kind = self._kinds.get(caller.key)
        if kind is None:
            kind = self._kinds[caller.key] = _Kind()
        flow = kind.flows.get((caller.tenant, caller.priority))
        if flow is None:
            flow = Flow(kind.turns, caller.priority, None)
            kind.flows[caller.tenant, caller.priority] = flow
        if caller.policy is not None and caller.policy.tenant is not None:
            flow.reweigh(caller.policy.tenant.weight * WEIGHTS[caller.priority])
        flow.push(caller)
        self._serial += 1
        caller.serial, caller.ripe_at = self._serial, now + self.limits.wait
        self.callers[caller] = kind
        self.of_tenant[caller.tenant] += 1
        kind.count += 1
        kind.cost += caller.cost
        kind.dearest = max(kind.dearest, caller.cost)
        if full := self._is_full(kind):
            self._full[kind] = None
        return full

    def remove(self, caller: Caller) -> None:
        """If it is still waiting."""
        kind = self.callers.pop(caller, None)
        if kind is None:
            return
        self.of_tenant[caller.tenant] -= 1
        if not self.of_tenant[caller.tenant]:
            del self.of_tenant[caller.tenant]
        kind.count -= 1
        kind.cost -= caller.cost
        if not kind.count:
            del self._kinds[caller.key]
        if not kind.count or not self._is_full(kind):
            self._full.pop(kind, None)
        # One in the middle of its flow stays there until those before it have gone.
        flow = kind.flows[caller.tenant, caller.priority]
        while flow.jobs and flow.first() not in self.callers:
            flow.pop()
        if not flow.jobs:
            del kind.flows[caller.tenant, caller.priority]

    def ripe_at(self) -> float:
        """When a batch is due for its age."""
        return next(iter(self.callers)).ripe_at if self.callers else inf

    def take(self, now: float, ripe_until: float) -> list[Caller]:
        """The next batch that is full or old enough, in the order of the calls, or else nothing."""
        batch: list[Caller] = []
        while not batch and (self._full or self.ripe_at() <= ripe_until):
            oldest = self.ripe_at() <= ripe_until
            batch = self._fill(next(iter(self.callers.values() if oldest else self._full)), now)
        return sorted(batch, key=attrgetter("serial"))

    def _fill(self, kind: _Kind, now: float) -> list[Caller]:
        batch: list[Caller] = []
        cost = 0.0
        while len(batch) < self.limits.size and (flow := kind.turns.turn()) is not None:
            caller: Caller = flow.first()
            if caller.deadline > now:  # else its own timer is about to end its wait
                cost += caller.cost
                if batch and cost > self.limits.cost:
                    break
                batch.append(caller)
                # The fair queue's credits are in seconds. They must stay below one item's worth.
                flow.charge(BATCH_SECONDS * (caller.cost / kind.dearest if caller.cost else 1e-3))
            self.remove(caller)
            if len(kind.flows) > 1:
                kind.turns.end_turn()
        kind.turns.end_turn()
        return batch

    def _is_full(self, kind: _Kind) -> bool:
        return kind.count >= self.limits.size or kind.cost >= self.limits.cost

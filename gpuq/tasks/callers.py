"""The scope of one call of a batched function, which stands for those of all its callers."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from math import inf

from gpuq.runtime.context import Context
from gpuq.runtime.scope import part_of_scope
from gpuq.scheduler.admission import open_scope
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.fairness import HIGH
from gpuq.scheduler.core.load import Ticket
from gpuq.scheduler.core.lock import update
from gpuq.scheduler.core.policy import Policy
from gpuq.scheduler.core.scopes import ScopeState
from gpuq.tasks.waiting import Caller


class BatchScope(part_of_scope):
    """It runs in the turns of the tenant with the largest part, and expires with its last caller.

    From `begin` to `end` the batch counts as one job of each caller's scope, for that caller's part
    of its time. Nor may those scopes drop the jobs behind their items, which others now depend on.
    Call both under the lock.
    """

    def __init__(self, callers: list[Caller]) -> None:
        super().__init__()
        self._priority = max([caller.priority for caller in callers])
        inner = [caller.scope for caller in callers if caller.scope is not None]
        self._scopes = [each for scope in inner for each in (scope, *scope.outer)]
        self._entered: list[tuple[Policy, float, Ticket | None]] = []
        self._device: DeviceState | None = None
        self._estimated = 0.0
        self.cost = sum([caller.cost for caller in callers])
        self.policy: Policy | None = None
        self._payers = [
            (caller.policy, caller.cost / self.cost if self.cost else 1 / len(callers))
            for caller in callers
            if caller.policy is not None
        ]
        if self._payers:
            self.policy = self._joint_policy(callers)

    def begin(self, device: DeviceState | None, estimated: float) -> None:
        """It is expected to take so many seconds on `device`."""
        for scope in self._scopes:
            scope.shields += 1
        if self.policy is not None and device is not None:
            self._device, self._estimated = device, estimated
            self.policy.hold()
            for policy, part in self._payers:
                if policy.holders:
                    self._entered.append((policy, part, policy.enter(device, part * estimated)))

    def end(self) -> None:
        for scope in self._scopes:
            scope.shields -= 1
        if self._device is None:
            return
        assert self.policy is not None and self.policy.spent is not None
        spent = self.policy.spent
        for device, seconds in spent.items():
            self._bill(self.policy, device, seconds)
        for policy, part, ticket in self._entered:
            seconds = part * spent.get(self._device, 0.0)
            policy.leave(self._device, ticket, part * self._estimated, seconds)
            for device, seconds in spent.items():
                if device is not self._device and policy.holders:
                    policy.leave(device, policy.enter(device, 0.0), 0.0, part * seconds)
        self.policy.release(True)

    def _admit(self, state: ScopeState, context: Context) -> None:
        state.serves = self._scopes
        if self.policy is not None:
            state.policy = self.policy
            update(partial(open_scope, self.policy, None, []))

    def _joint_policy(self, callers: list[Caller]) -> Policy:
        costs: defaultdict[str | None, float] = defaultdict(float)
        for caller in callers:
            costs[caller.tenant] += caller.cost
        policy = Policy("", self._priority, max(costs, key=costs.__getitem__), inf, None)
        policy.spent = {}
        last = max(callers, key=lambda caller: caller.deadline)
        if last.policy is not None and last.policy.timed:
            policy.timed = True
            policy.share_deadline(last.policy)
            policy.rank = min([caller.deadline for caller in callers])
        return policy

    def _bill(self, own: Policy, device: DeviceState, seconds: float) -> None:
        """Move each part of the time from the share that it ran in to that of its own tenant."""
        if device.opened is None:
            return
        queues = device.opened.fair_queues
        queue = queues[1] if self._priority == HIGH and len(queues) > 1 else queues[0]
        for policy, part, _ in self._entered:
            if policy.tenant is not None and policy.tenant is not own.tenant:
                policy.tenant.bill(queue, policy.priority, part * seconds)
                if own.tenant is not None:
                    own.tenant.bill(queue, own.priority, -part * seconds)

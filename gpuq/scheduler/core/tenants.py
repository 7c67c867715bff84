"""Tenants: one share of each queue, however many tasks and scopes work for it.

A share is a small tree of flows:

    the share ─┬─ timed ──── a flow for each timed scope, earliest deadline first
               └─ untimed ── a flow for each stream, in turns

The two branches take turns too, so that neither starves the other. All of it needs the lock.
"""

from __future__ import annotations

from gpuq.scheduler.core.fairness import WEIGHTS, FairQueue, Flow, parent_flow


class Share:
    """A tenant's flows in one fair queue, at one priority."""

    def __init__(self, fair_queue: FairQueue, priority: int, weight: float) -> None:
        self.flow: Flow = parent_flow(fair_queue, priority, None)
        self.flow.weight *= weight
        self.timed: Flow = parent_flow(fair_queue, priority, self.flow)
        self.untimed: Flow = parent_flow(fair_queue, priority, self.flow)


class Tenant:
    """It lasts while it has `users`: open scopes, and unfinished jobs.

    The one whose name is None has the timed scopes that name no tenant.
    """

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.weight = 1.0
        self.users = 0
        self.queued: dict[object, float] = {}  # estimated seconds, for each device
        self.shares: dict[tuple[FairQueue, int], Share] = {}

    def share(self, fair_queue: FairQueue, priority: int) -> Share:
        share = self.shares.get((fair_queue, priority))
        if share is None:
            share = self.shares[fair_queue, priority] = Share(fair_queue, priority, self.weight)
        return share

    def reweigh(self, weight: float) -> None:
        if weight != self.weight:
            self.weight = weight
            for share in self.shares.values():
                share.flow.reweigh(weight * WEIGHTS[share.flow.priority])

    def bill(self, fair_queue: FairQueue, priority: int, seconds: float) -> None:
        """Charge it for work that ran in another's turn, or with negative `seconds`, refund it."""
        flow = self.share(fair_queue, priority).flow
        if not flow.listed:
            flow.served = max(flow.served, fair_queue.clock)
        flow.correct(seconds)

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            del tenants[self.name]
            self.shares.clear()


# One for all schedulers, since a scope spans them.
tenants: dict[str | None, Tenant] = {}


def hold_tenant(name: str | None) -> Tenant:
    tenant = tenants.get(name)
    if tenant is None:
        tenant = tenants[name] = Tenant(name)
    tenant.users += 1
    return tenant

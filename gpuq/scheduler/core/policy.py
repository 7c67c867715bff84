"""A scope's tenant and deadline: which flows its jobs join, and who accounts for their time."""

from __future__ import annotations

from math import inf
from time import perf_counter

from gpuq._errors import DeadlineError
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.fairness import FairQueue, Flow, find_flow
from gpuq.scheduler.core.load import Ticket
from gpuq.scheduler.core.lock import lock
from gpuq.scheduler.core.meter import MISSED
from gpuq.scheduler.core.streams import StreamState
from gpuq.scheduler.core.tenants import Tenant, hold_tenant


class Policy:
    """Made by a scope that gives a tenant or a timeout, and shared by those inside that give none.

    The time of its jobs is counted for its `account`, if that is set: the outermost timed policy
    around it, or that of a batched call. Change it only under the lock.
    """

    def __init__(
        self, name: str, priority: int, named: str | None, timeout: float, outer: Policy | None
    ) -> None:
        self.name = name
        self.priority = priority
        self.named: str | None = outer.named if named is None and outer is not None else named
        self.deadline = perf_counter() + timeout
        self.source = name, timeout  # of the deadline
        self.author: Policy | None = None  # of the deadline, if that is not its own
        self.missed = False
        self.account: Policy | None = None
        if outer is not None:
            if outer.timed and outer.deadline <= self.deadline:
                self.share_deadline(outer)
            if outer.account is not None:
                self.account = outer.account
            elif outer.deadline < inf or outer.spent is not None:
                self.account = outer
        self.timed: bool = self.deadline < inf
        self.rank = self.deadline  # among its tenant's timed scopes
        self.tenant: Tenant | None = None  # the one `named`. With none, each stream is its own
        self.holders = 0  # open scopes, and policies that count for it
        self.flows: Flow | None = None  # a chain of them, if it is timed
        self.tickets: dict[DeviceState, Ticket] = {}
        self.tentative: Ticket | None = None  # it was admitted with this, but has yet to use it
        self.roams = False  # whether it began with no active device
        self.whole = True  # until a scope of it ends in an error
        # A batched call has no tickets. It adds up its time, and passes that on to its callers.
        self.spent: dict[DeviceState, float] | None = None

    def share_deadline(self, other: Policy) -> None:
        self.deadline, self.source = other.deadline, other.source
        self.author = other if other.author is None else other.author

    def flow(self, stream: StreamState, fair_queue: FairQueue, priority: int) -> Flow:
        tenant = self.tenant
        if tenant is None:
            return stream.flow(fair_queue, priority)
        if self.timed:
            flow = find_flow(self.flows, fair_queue, priority)
            if flow is None:
                share = tenant.share(fair_queue, priority)
                flow = Flow(fair_queue, priority, share.timed)
                flow.deadline, flow.expires, flow.fallback = self.rank, self.deadline, share.untimed
                flow.sibling, self.flows = self.flows, flow
            return flow
        if stream.tenant is not tenant:
            stream.tenant, stream.tenant_flows = tenant, None
        flow = find_flow(stream.tenant_flows, fair_queue, priority)
        if flow is None:
            flow = Flow(fair_queue, priority, tenant.share(fair_queue, priority).untimed)
            flow.sibling, stream.tenant_flows = stream.tenant_flows, flow
        return flow

    def enter(self, device: DeviceState, estimated: float) -> Ticket | None:
        """Count a job, of so many seconds. Pass the same to `leave`, with what this returns."""
        tenant, account = self.tenant, self if self.account is None else self.account
        if tenant is not None:
            tenant.users += 1
            if account.spent is None:
                tenant.queued[device] = tenant.queued.get(device, 0.0) + estimated
        if account.spent is not None:
            return None
        ticket = account.tickets.get(device)
        if ticket is None or account.tentative is not None:
            ticket = account._ticket(device)
        ticket.enter(estimated)
        return ticket

    def extend(self, ticket: Ticket | None) -> None:
        """Count a job that does part of the work of one with that ticket. Its scope may be over."""
        if self.tenant is not None:
            self.tenant.users += 1
        if ticket is not None:
            ticket.enter(0.0)

    def leave(
        self, device: DeviceState, ticket: Ticket | None, estimated: float, spent: float
    ) -> None:
        tenant, account = self.tenant, self if self.account is None else self.account
        if account.spent is not None:
            account.spent[device] = account.spent.get(device, 0.0) + spent
        elif ticket is not None and tenant is not None:
            ticket.leave(estimated, spent)
            tenant.queued[device] = tenant.queued.get(device, 0.0) - estimated
        if tenant is not None:
            tenant.release()

    def hold(self) -> None:
        self.holders += 1
        if self.holders == 1:
            if self.timed or self.named is not None:
                self.tenant = hold_tenant(self.named)
            if self.account is not None:
                self.account.hold()

    def release(self, whole: bool) -> None:
        """One of its holders has ended: `whole` says that it was not by an error."""
        self.holders -= 1
        self.whole = self.whole and whole
        if self.holders:
            return
        for ticket in self.tickets.values():
            ticket.close(self.whole)
        self.tickets.clear()
        self.tentative = self.flows = None
        if self.tenant is not None:
            self.tenant.release()
        if self.account is not None:
            self.account.release(True)

    def expired(self, what: str, device: DeviceState | None) -> DeadlineError:
        """For a wait on `device`. A deadline counts as missed once, however many waits it ends."""
        author = self if self.author is None else self.author
        with lock:
            if device is not None and not author.missed:
                author.missed = True
                device.count(MISSED, author.named)
        name, timeout = self.source
        scope = f"The scope {name!r}" if name else "The scope"
        return DeadlineError(
            f"{scope} ran past its timeout of {timeout:g} s while it waited for {what}. "
            "Allow it more time, or give it less work."
        )

    def _ticket(self, device: DeviceState) -> Ticket:
        """For its first job there. What it is expected to take goes where it turns out to run."""
        assert self.tenant is not None
        ticket, tentative = self.tickets.get(device), self.tentative
        if ticket is None:
            ticket = Ticket(device.load, self.tenant, self.priority, self.deadline)
            self.tickets[device] = ticket
        self.tentative = None
        if tentative is None:
            return ticket
        cost, now = device.load.cost(self.name), perf_counter()
        if self.roams:
            cost.chosen_at = now
        if tentative is not ticket:
            if cost.samples:
                ticket.expect(cost, cost.mean, cost.variance, now)
            else:
                ticket.expect(cost, tentative.expected, tentative.variance, now)
                cost.trials.append(ticket)
            tentative.close(False)
            self.tickets = {device: ticket}
        return ticket

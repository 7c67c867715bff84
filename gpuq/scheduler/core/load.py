"""What the scopes that a device has admitted are still expected to need of it, and what they get.

Only scopes with a tenant or a deadline are counted here. All of it needs the lock.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import OrderedDict
from math import exp, inf
from operator import attrgetter
from time import perf_counter

from gpuq.scheduler.core.fairness import WEIGHTS
from gpuq.scheduler.core.tenants import Tenant

# A rate follows the last few deadlines' worth of work, and starts as if it had seen the device
# flat out for a few batches.
_RATE_SECONDS = 0.1
_PRIOR_SECONDS = 0.005
# A cost is the mean of about this many scopes, the latest counting most.
_COST_SAMPLES = 16
# A first scope that took this many times the second's time did work that is done only once.
_WARM_UP = 8.0
_MOST_COSTS = 1024
_deadline = attrgetter("deadline")


class Rate:
    """The GPU seconds that some jobs get in a second, while more of them are waiting.

    That takes in whatever no estimate does: other work, other processes, and a slow host. Only the
    time from one job's end to the next counts, or a lone job's latency would pass for a low rate.
    """

    def __init__(self) -> None:
        self.pending = 0
        self.served = self.elapsed = 0.0  # both decay
        self.latest = 0.0  # when a job last ended
        self.busy = False  # whether others have been pending ever since

    def leave(self, seconds: float, now: float) -> None:
        kept = exp((self.latest - now) / _RATE_SECONDS)
        self.served *= kept
        self.elapsed *= kept
        if self.busy:
            self.served += seconds
            self.elapsed += now - self.latest
        self.pending -= 1
        self.latest, self.busy = now, self.pending > 0

    def value(self, now: float) -> float:
        kept = 1.0 if self.busy else exp((self.latest - now) / _RATE_SECONDS)
        served, elapsed = kept * self.served, kept * self.elapsed
        return min(1.0, (served + _PRIOR_SECONDS) / (elapsed + _PRIOR_SECONDS))


class Cost:
    """The GPU time that the timed scopes of one name take on one device."""

    def __init__(self) -> None:
        self.samples = 0
        self.mean = self.variance = 0.0
        self.learnt_at = 0.0
        self.chosen_at = 0.0  # when a scope with no active device last came to run here
        self.trials: list[Ticket] = []  # those that were admitted on a guess

    def learn(self, seconds: float) -> None:
        if self.samples == 1 and seconds < self.mean / _WARM_UP:
            self.samples = 0
        self.samples = min(self.samples + 1, _COST_SAMPLES)
        error, gain = seconds - self.mean, 1.0 / self.samples
        self.mean += gain * error
        self.variance = (1.0 - gain) * (self.variance + gain * error * error)
        self.learnt_at = perf_counter()


class TenantLoad:
    """What one tenant has on a device at one priority. It lasts while it has tickets."""

    def __init__(self, device: DeviceLoad, tenant: Tenant, priority: int) -> None:
        self.device = device
        self.tenant = tenant
        self.priority = priority
        self.factor = WEIGHTS[priority]
        self.tickets = 0
        self.ahead: list[Ticket] = []  # the timed ones that may yet be in time, by deadline
        self.timed = self.untimed = 0.0  # the seconds that remain of each kind
        self.variance = 0.0  # of `timed`
        self.rate = Rate()  # of the timed ones

    def weight(self) -> float:
        return self.tenant.weight * self.factor

    def expire(self, now: float) -> None:
        """A scope past its deadline counts only with what it has queued, and as untimed."""
        while self.ahead:
            first = self.ahead[0]
            if first.deadline > now:
                break
            first.unlist()


class DeviceLoad:
    def __init__(self) -> None:
        self.tenants: dict[tuple[Tenant, int], TenantLoad] = {}
        self.remaining = 0.0  # seconds, of all of them
        self.rate = Rate()
        self.costs: OrderedDict[str, Cost] = OrderedDict()  # by name, least recently used first

    def cost(self, name: str) -> Cost:
        cost = self.costs.get(name)
        if cost is None:
            cost = self.costs[name] = Cost()
            if len(self.costs) > _MOST_COSTS:
                self.costs.popitem(False)
        else:
            self.costs.move_to_end(name)
        return cost


class Ticket:
    """One scope's part of a device's load. It lasts until it is closed and its jobs are done."""

    def __init__(self, device: DeviceLoad, tenant: Tenant, priority: int, deadline: float) -> None:
        load = device.tenants.get((tenant, priority))
        if load is None:
            load = device.tenants[tenant, priority] = TenantLoad(device, tenant, priority)
        load.tickets += 1
        self.load = load
        self.deadline = deadline
        self.timed = deadline < inf
        self.open = True
        self.pending = 0  # jobs
        self.queued = self.spent = 0.0  # their estimated seconds, and those that its jobs took
        self.remaining = 0.0
        # What the scope was admitted with, if it was on this device.
        self.cost: Cost | None = None
        self.admitted_at = 0.0
        self.expected = self.variance = 0.0
        self.listed = False  # among those `ahead`
        self.whole = True  # whether the scope did all that it meant to

    def expect(self, cost: Cost, seconds: float, variance: float, now: float) -> None:
        self.cost, self.admitted_at = cost, now
        self.expected, self.variance, self.listed = seconds, variance, True
        self.load.variance += variance
        insort(self.load.ahead, self, key=_deadline)
        self._update()

    def unlist(self) -> None:
        if self.listed:
            ahead = self.load.ahead
            del ahead[ahead.index(self, bisect_left(ahead, self.deadline, key=_deadline))]
            self.load.variance -= self.variance
            self.expected, self.variance, self.listed = 0.0, 0.0, False
            self._update()
        if self.timed:
            load, self.timed = self.load, False
            load.timed -= self.remaining
            load.untimed += self.remaining
            load.rate.pending -= self.pending
            load.rate.busy = load.rate.busy and load.rate.pending > 0

    def enter(self, estimated: float) -> None:
        self.pending += 1
        self.queued += estimated
        self.load.device.rate.pending += 1
        self.load.rate.pending += self.timed
        self._update()

    def leave(self, estimated: float, spent: float) -> None:
        now = perf_counter()
        self.pending -= 1
        self.queued = self.queued - estimated if self.pending else 0.0
        self.spent += spent
        self.load.device.rate.leave(spent, now)
        if self.timed:
            self.load.rate.leave(spent, now)
        self._update()
        if not self.open and not self.pending:
            self._end()

    def close(self, whole: bool) -> None:
        self.open, self.whole = False, whole
        self.unlist()
        if not self.pending:
            self._end()

    def _update(self) -> None:
        change = max(self.queued, self.expected - self.spent) - self.remaining
        self.remaining += change
        self.load.device.remaining += change
        if self.timed:
            self.load.timed += change
        else:
            self.load.untimed += change

    def _end(self) -> None:
        load, cost = self.load, self.cost
        self.cost = None
        if cost is not None:
            if self in cost.trials:
                cost.trials.remove(self)
            if self.whole or self.spent > cost.mean:  # else it says only what the least is
                cost.learn(self.spent)
        load.tickets -= 1
        if not load.tickets:
            del load.device.tenants[load.tenant, load.priority]
            if not load.device.tenants:
                load.device.remaining = 0.0  # so that no rounding builds up

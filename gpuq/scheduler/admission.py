"""Refusing a scope at its start, while that costs nothing, rather than letting it run out of time.

Under overload, equal shares start every request and finish none, and first come, first served
starts each just before it expires. So a device takes on only what it can finish, and does that in
order of deadline. Call these under the lock.
"""

from __future__ import annotations

from itertools import islice
from math import sqrt
from time import perf_counter

from gpuq._errors import OverloadedError
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.estimates import BATCH_SECONDS
from gpuq.scheduler.core.fairness import WEIGHTS
from gpuq.scheduler.core.load import Cost, TenantLoad, Ticket
from gpuq.scheduler.core.meter import REFUSED
from gpuq.scheduler.core.policy import Policy
from gpuq.scheduler.core.scopes import Deadlines, deadlines
from gpuq.scheduler.core.tenants import Tenant

# The part of its timeout in which a scope must be expected to end. The rest is for what no estimate
# sees: the loop's lag, and the batches that are in flight.
_ALLOWED = 0.75
# So many standard deviations of the work ahead must fit too, but may take this part of the rest.
_DEVIATIONS = 2.0
_SPARED = 0.15
# While a name's cost is unknown, so many of its scopes may run at once, and each counts as this
# long at most. One that has queued nothing for a while makes room for the next.
_TRIALS = 8
_GUESS_SECONDS = 0.01
_TRIAL_SECONDS = 0.1
# A cost that has kept every scope out cannot be corrected. After this long, and ten times the cost
# itself, one is let in on a guess.
_STALE_SECONDS = 1.0
# The devices that a name has not chosen for this long, while it chose others, are not its own.
_CHOICE_SECONDS = 10.0
# Further tenants are taken to be as busy as these on average, to keep a decision short.
_MOST_TENANTS = 64
_deadlines: Deadlines = deadlines


def open_scope(policy: Policy, weight: float | None, devices: list[DeviceState]) -> None:
    """Count a scope of that policy as open, unless the load of `devices` refuses it."""
    policy.hold()
    tenant = policy.tenant
    try:
        if tenant is not None and devices:
            _check_backlog(tenant, devices)
        if weight is not None and tenant is not None:
            tenant.reweigh(weight)
        if devices and policy.timed and policy.holders == 1 and policy.account is None:
            _admit(policy, devices)
    except BaseException:
        policy.release(True)
        raise
    _deadlines.scopes += policy.timed


def close_scope(policy: Policy, whole: bool) -> None:
    """`whole` says that no error ended it."""
    _deadlines.scopes -= policy.timed
    policy.release(whole)


def _check_backlog(tenant: Tenant, devices: list[DeviceState]) -> None:
    """Refuse a scope of a tenant that is past `max_backlog` wherever it has anything queued."""
    most = devices[0].monitor.options.max_backlog
    if most is None:
        return
    busy = [each for each in devices if tenant.queued.get(each, 0.0) > 1e-9]
    if not busy:
        return
    device = min(busy, key=tenant.queued.__getitem__)
    if (queued := tenant.queued[device]) > most:
        device.count(REFUSED, tenant.name)
        whose = "Timed scopes have" if tenant.name is None else f"The tenant {tenant.name!r} has"
        raise OverloadedError(
            f"{whose} {queued:.3g} s of GPU time queued, and max_backlog is {most:g} s. "
            "Try again after .retry_after seconds.",
            max(queued - most, BATCH_SECONDS),
        )


def _admit(policy: Policy, devices: list[DeviceState]) -> None:
    """Give a timed scope its ticket for the least busy of `devices`, or refuse it."""
    assert policy.tenant is not None
    now, timeout = perf_counter(), policy.source[1]
    device = devices[0] if len(devices) == 1 else _least_busy(policy.name, devices)
    cost = device.load.cost(policy.name)
    load = device.load.tenants.get((policy.tenant, policy.priority))
    if load is not None:
        load.expire(now)
    idle = not device.pending and not device.backlog() and device.load.remaining < 1e-9
    seconds, variance, trial = cost.mean, cost.variance, not cost.samples
    late = 0.0 if idle or trial else _lateness(policy, device, load, seconds, variance, now)
    if late > 0.0 and now - cost.learnt_at > _STALE_SECONDS + 10.0 * seconds and not cost.trials:
        trial, cost.samples = True, 1  # so that what it finds counts for half
    if trial:
        seconds, variance = min(_GUESS_SECONDS, timeout / _TRIALS), 0.0
        if not idle and not _room_for_trial(cost, policy.tenant, now):
            device.count(REFUSED, policy.named)
            raise OverloadedError(
                f"{_spelt(policy)} is new, so only {_TRIALS} run at once until one has shown what "
                "it costs. Try again after .retry_after seconds, or run one at start-up.",
                _GUESS_SECONDS,
            )
        late = 0.0 if idle else _lateness(policy, device, load, seconds, variance, now)
    if late > 0.0:
        device.count(REFUSED, policy.named)
        raise OverloadedError(
            f"{_spelt(policy)} is unlikely to end within its timeout of {timeout:g} s: {device} "
            "has too much work ahead of it. Try again after .retry_after seconds.",
            max(late, BATCH_SECONDS),
        )
    ticket = Ticket(device.load, policy.tenant, policy.priority, policy.deadline)
    ticket.expect(cost, seconds, variance, now)
    policy.tickets[device] = policy.tentative = ticket
    if trial:
        cost.trials.append(ticket)


def _spelt(policy: Policy) -> str:
    return f"The scope {policy.name!r}" if policy.name else "This scope"


def _least_busy(name: str, devices: list[DeviceState]) -> DeviceState:
    """Among those that scopes of this name go to: an idle device that none uses is no help."""
    latest = 0.0
    for device in devices:
        latest = max(latest, device.load.cost(name).chosen_at)
    best, least = devices[0], -1.0
    for device in devices:
        chosen_at = device.load.cost(name).chosen_at
        if not latest or (chosen_at and chosen_at > latest - _CHOICE_SECONDS):
            busy = max(device.backlog(), device.load.remaining)
            if least < 0.0 or busy < least:
                best, least = device, busy
    return best


def _room_for_trial(cost: Cost, tenant: Tenant, now: float) -> bool:
    """A few tenants that have none may go past the limit, so that no other can keep them out."""
    for position in range(len(cost.trials) - 1, -1, -1):
        ticket = cost.trials[position]
        if not ticket.pending and now - ticket.admitted_at > _TRIAL_SECONDS:
            del cost.trials[position]
    for ticket in cost.trials:
        if ticket.load.tenant is tenant:
            return len(cost.trials) < _TRIALS
    return len(cost.trials) < 2 * _TRIALS


def _lateness(
    policy: Policy,
    device: DeviceState,
    load: TenantLoad | None,
    seconds: float,
    variance: float,
    now: float,
) -> float:
    """By how much one more scope would be too late, or make a later one of its tenant so."""
    assert policy.tenant is not None
    allowed = _ALLOWED * (policy.deadline - now)
    work, untimed, rate = seconds, 0.0, 1.0
    if load is not None:
        work, untimed, rate = work + load.timed, load.untimed, load.rate.value(now)
        variance += load.variance
    ahead = work + _doubt(variance, policy)
    if ahead <= 0.0:
        return 0.0
    # What the device does meanwhile: as much again of its tenant's untimed work, and of every
    # other tenant's in proportion to their weights, for as long as they have any.
    own = ahead + min(untimed, ahead)
    weight = policy.tenant.weight * WEIGHTS[policy.priority]
    total = own + _of_others(device, load, own / weight, now)
    stretch = max(total / ahead / device.load.rate.value(now), 1.0 / rate)
    if load is None or ahead * stretch <= allowed:
        return ahead * stretch - allowed
    for position in range(len(load.ahead) - 1, -1, -1):
        ticket = load.ahead[position]
        if ticket.deadline <= policy.deadline:
            break
        late = ahead * stretch - (ticket.deadline - now - (1.0 - _ALLOWED) * policy.source[1])
        if 0.0 < late <= seconds * stretch:  # one that is late anyway does not count
            return late
        ahead -= ticket.remaining
        work -= ticket.remaining
        variance -= ticket.variance
    return (work + _doubt(variance, policy)) * stretch - allowed


def _doubt(variance: float, policy: Policy) -> float:
    return max(0.0, _DEVIATIONS * sqrt(max(variance, 0.0)) - _SPARED * policy.source[1])


def _of_others(device: DeviceState, own: TenantLoad | None, seconds: float, now: float) -> float:
    """The work that other tenants get done while one of weight 1 gets so many seconds."""
    total, count = 0.0, len(device.load.tenants)
    for load in islice(device.load.tenants.values(), _MOST_TENANTS):
        if load is not own:
            load.expire(now)
            total += min(load.timed + load.untimed, seconds * load.weight())
    return total * max(1.0, count / _MOST_TENANTS)

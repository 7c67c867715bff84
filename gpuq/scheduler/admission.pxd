cimport cython
from gpuq.scheduler.core.device cimport DeviceState
from gpuq.scheduler.core.load cimport Cost, TenantLoad, Ticket
from gpuq.scheduler.core.policy cimport Policy
from gpuq.scheduler.core.scopes cimport Deadlines
from gpuq.scheduler.core.tenants cimport Tenant

cdef double _ALLOWED, _DEVIATIONS, _SPARED, _GUESS_SECONDS, _TRIAL_SECONDS, _STALE_SECONDS, _CHOICE_SECONDS
cdef Py_ssize_t _TRIALS, _MOST_TENANTS
cdef Deadlines _deadlines

@cython.locals(tenant=Tenant)
cpdef open_scope(Policy policy, weight, list devices)
cpdef close_scope(Policy policy, bint whole)
@cython.locals(
    now=double, timeout=double, device=DeviceState, cost=Cost, load=TenantLoad, idle=bint,
    seconds=double, variance=double, trial=bint, late=double, ticket=Ticket,
)
cdef _admit(Policy policy, list devices)
@cython.locals(latest=double, least=double, chosen_at=double, busy=double, device=DeviceState, best=DeviceState)
cdef DeviceState _least_busy(name, list devices)
@cython.locals(ticket=Ticket, position=Py_ssize_t)
cdef bint _room_for_trial(Cost cost, Tenant tenant, double now) except -1
@cython.locals(
    allowed=double, work=double, untimed=double, rate=double, ahead=double, own=double,
    weight=double, total=double, stretch=double, late=double, position=Py_ssize_t, ticket=Ticket,
)
cdef double _lateness(Policy policy, DeviceState device, TenantLoad load, double seconds, double variance, double now) except? -1
@cython.locals(total=double, count=Py_ssize_t, load=TenantLoad)
cdef double _of_others(DeviceState device, TenantLoad own, double seconds, double now) except? -1
cdef double _doubt(double variance, Policy policy) except -1

cimport cython
from gpuq.scheduler.core.tenants cimport Tenant

cdef double _RATE_SECONDS, _PRIOR_SECONDS
cdef int _COST_SAMPLES
cdef class DeviceLoad
cdef class Ticket

@cython.final
cdef class Rate:
    cdef public Py_ssize_t pending
    cdef double served, elapsed, latest
    cdef bint busy

    @cython.locals(kept=double)
    cpdef leave(self, double seconds, double now)
    @cython.locals(kept=double, served=double, elapsed=double)
    cpdef double value(self, double now) except -1

@cython.final
cdef class Cost:
    cdef public int samples
    cdef public double mean, variance, learnt_at, chosen_at
    cdef public list trials

    @cython.locals(error=double, gain=double)
    cpdef learn(self, double seconds)

@cython.final
cdef class TenantLoad:
    cdef readonly DeviceLoad device
    cdef readonly Tenant tenant
    cdef readonly int priority
    cdef public Py_ssize_t tickets
    cdef readonly list ahead
    cdef readonly double factor, timed, untimed, variance
    cdef readonly Rate rate

    cpdef double weight(self) noexcept
    @cython.locals(first=Ticket)
    cpdef expire(self, double now)

@cython.final
cdef class DeviceLoad:
    cdef readonly dict tenants
    cdef readonly double remaining
    cdef readonly Rate rate
    cdef readonly object costs

    @cython.locals(cost=Cost)
    cpdef Cost cost(self, name)

@cython.final
cdef class Ticket:
    cdef readonly TenantLoad load
    cdef readonly Cost cost
    cdef readonly double deadline, queued, spent, remaining, admitted_at, expected, variance
    cdef readonly Py_ssize_t pending
    cdef readonly bint timed, open, listed, whole

    cpdef expect(self, Cost cost, double seconds, double variance, double now)
    @cython.locals(ahead=list, load=TenantLoad)
    cpdef unlist(self)
    cpdef enter(self, double estimated)
    @cython.locals(now=double)
    cpdef leave(self, double estimated, double spent)
    cpdef close(self, bint whole)
    @cython.locals(change=double)
    cdef _update(self)
    @cython.locals(load=TenantLoad, cost=Cost)
    cdef _end(self)

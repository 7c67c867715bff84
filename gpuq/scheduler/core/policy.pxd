cimport cython
from gpuq.scheduler.core.device cimport DeviceState
from gpuq.scheduler.core.fairness cimport FairQueue, Flow, find_flow
from gpuq.scheduler.core.load cimport Cost, Ticket
from gpuq.scheduler.core.streams cimport StreamState
from gpuq.scheduler.core.tenants cimport Tenant, hold_tenant

@cython.final
cdef class Policy:
    cdef public object name, named, source
    cdef readonly int priority
    cdef public double deadline, rank
    cdef readonly Policy account, author
    cdef public Tenant tenant
    cdef public Py_ssize_t holders
    cdef Flow flows
    cdef public dict tickets, spent
    cdef public Ticket tentative
    cdef public bint timed, roams, whole, missed

    cpdef share_deadline(self, Policy other)
    @cython.locals(tenant=Tenant, flow=Flow)
    cpdef Flow flow(self, StreamState stream, FairQueue fair_queue, int priority)
    @cython.locals(tenant=Tenant, account=Policy, ticket=Ticket)
    cpdef Ticket enter(self, DeviceState device, double estimated)
    cpdef extend(self, Ticket ticket)
    @cython.locals(tenant=Tenant, account=Policy)
    cpdef leave(self, DeviceState device, Ticket ticket, double estimated, double spent)
    cpdef hold(self)
    @cython.locals(ticket=Ticket)
    cpdef release(self, bint whole)
    @cython.locals(ticket=Ticket, tentative=Ticket, cost=Cost, now=double)
    cdef Ticket _ticket(self, DeviceState device)

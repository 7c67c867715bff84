cimport cython
from gpuq.scheduler.core.fairness cimport FairQueue, Flow, parent_flow

@cython.final
cdef class Share:
    cdef readonly Flow flow, timed, untimed

@cython.final
cdef class Tenant:
    cdef readonly object name
    cdef readonly double weight
    cdef public Py_ssize_t users
    cdef readonly dict queued, shares

    @cython.locals(share=Share)
    cpdef Share share(self, FairQueue fair_queue, int priority)
    @cython.locals(share=Share)
    cpdef reweigh(self, double weight)
    cpdef release(self)

@cython.locals(tenant=Tenant)
cpdef Tenant hold_tenant(name)

cimport cython

cpdef Py_ssize_t outcome_of(error) except -1

@cython.final
cdef class Meter:
    cdef readonly object context, sampled, new_sink
    cdef readonly dict counts, gpu_seconds
    cdef set tenants
    cdef double most_recent, recent, seen_at

    cpdef label(self, tenant)
    @cython.locals(counts=list)
    cpdef count(self, device, tenant, Py_ssize_t outcome)
    @cython.locals(now=double)
    cpdef bint measures(self) except -1
    cpdef trace(self)

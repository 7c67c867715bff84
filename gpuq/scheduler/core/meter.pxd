cimport cython

cpdef Py_ssize_t outcome_of(error) except -1

@cython.final
cdef class Tally:
    cdef readonly list outcomes, latencies
    cdef readonly double latency

@cython.final
cdef class Meter:
    cdef readonly object context, sampled, new_sink
    cdef readonly dict tallies, gpu_seconds
    cdef dict labels
    cdef double most_recent, recent, seen_at

    cpdef label(self, tenant)
    @cython.locals(tally=Tally, seconds=double)
    cpdef count(self, device, tenant, Py_ssize_t outcome, double called_at)
    cpdef bint measures(self, double now) except -1
    cpdef trace(self)

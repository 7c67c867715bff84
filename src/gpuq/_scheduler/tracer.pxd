cimport cython
from gpuq._log.record cimport Record
from gpuq._scheduler.job cimport Work

@cython.final
cdef class Tracer:
    cdef readonly object journal
    cdef public long long batches

    @cython.locals(record=Record, owner=Work)
    cpdef begin(self, Work job, Work cause)
    @cython.locals(record=Record, now=double)
    cpdef end(self, Work job)

@cython.final
cdef class QueueClock:
    cdef double offset

    @cython.locals(job=Work, position=Py_ssize_t, origin=double, start=double, end=double)
    cpdef place(self, list jobs, marks, double sent_at, double seen_at)

cimport cython
from gpuq.scheduler.jobs.commands cimport Command

@cython.final
cdef class Batch:
    cdef public long long id
    cdef public unsigned long long tick
    cdef public Py_ssize_t marks
    cdef public list jobs, records
    cdef public double budget, charged, sent_at
    cdef public bint transfers, mapped, reports, reported, handed_on
    cdef public object submission

    cpdef add(self, Command job)
    @cython.locals(level=cython.longlong, job=Command)
    cpdef sort(self)
    @cython.locals(job=Command)
    cpdef list running(self)

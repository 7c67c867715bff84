cimport cython
from gpuq._log.record cimport Record
from gpuq._memory.storage cimport Place
from gpuq._scheduler.batch cimport Batch
from gpuq._scheduler.commands cimport Command
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.stopwatch cimport Stopwatch

@cython.final
cdef class Tracer:
    cdef readonly object journal
    cdef public long long batches

    @cython.locals(record=Record, owner=Work)
    cpdef begin(self, Work job, Work cause)
    @cython.locals(record=Record, now=double)
    cpdef end(self, Work job)

cdef class JobStopwatch(Stopwatch):
    cdef Tracer tracer
    cdef str queue
    cdef object label
    cdef bint labels
    cdef double offset

    @cython.locals(running=list, job=Command)
    cpdef start(self, Batch batch, list parts)
    @cython.locals(job=Command)
    cdef _span(self, Batch batch, double began, double ended)
    @cython.locals(job=Command, position=Py_ssize_t, origin=double, start=double, end=double)
    cdef _place(self, Batch batch, marks)

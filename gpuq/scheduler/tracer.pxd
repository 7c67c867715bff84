cimport cython
from gpuq.log.record cimport Record
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.batch cimport Batch
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.timing cimport BatchTimer

@cython.final
cdef class Tracer:
    cdef readonly object log_writer
    cdef public long long batches

    @cython.locals(record=Record, owner=BaseJob)
    cpdef begin(self, BaseJob job, BaseJob cause)
    @cython.locals(record=Record, now=double)
    cpdef end(self, BaseJob job)

cdef class JobTimer(BatchTimer):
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
    cdef _locate(self, Batch batch, marks)

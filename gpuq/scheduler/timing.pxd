cimport cython
from gpuq.log.record cimport Record
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.batch cimport Batch
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.core.fairness cimport Flow
from gpuq.scheduler.tracer cimport Tracer

cdef double _UNTIMED_SECONDS, _SAMPLED_SECONDS, _DOUBT_SECONDS, _BELIEF_SECONDS
cdef int _SAMPLE

cdef class BatchTimer:
    cdef readonly double freed_at
    cdef bint timed, doubt

    @cython.locals(now=double, seconds=double, ratio=double, job=Command, flow=Flow)
    cdef double read(self, Batch batch, marks) except? -1

cdef class DeviceTimer(BatchTimer):
    cdef Tracer tracer
    cdef str queue
    cdef object label
    cdef bint labels, marked
    cdef int skipped
    cdef double offset

    cpdef start(self, Batch batch, list parts)
    @cython.locals(record=Record)
    cdef pack(self, Batch batch, Command job, DeviceMemory memory, list parts)
    cdef stop(self, Batch batch, list parts)
    @cython.locals(began=double, seconds=double)
    cdef double read(self, Batch batch, marks) except? -1
    cdef abandon(self, Batch batch)
    @cython.locals(settled=bint)
    cdef bint _due(self, Batch batch) except -1
    cdef _mark(self, Batch batch, list parts)
    @cython.locals(record=Record)
    cdef _span(self, Batch batch, double began, double ended)
    @cython.locals(record=Record, origin=double, start=double, end=double)
    cdef _locate(self, Batch batch, marks)

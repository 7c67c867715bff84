cimport cython
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.batch cimport Batch
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.core.fairness cimport Flow

cdef double _UNTIMED_SECONDS, _SAMPLED_SECONDS, _DOUBT_SECONDS, _BELIEF_SECONDS
cdef int _SAMPLE

cdef class BatchTimer:
    cdef readonly double freed_at
    cdef bint timed, doubt
    cdef int skipped

    cpdef start(self, Batch batch, list parts)
    cpdef pack(self, Command job, DeviceMemory memory, list parts)
    cpdef stop(self, Batch batch, list parts)
    @cython.locals(now=double, seconds=double, ratio=double, job=Command, flow=Flow)
    cpdef read(self, Batch batch, marks)
    cpdef abandon(self, Batch batch)
    @cython.locals(settled=bint)
    cdef bint _due(self, Batch batch) except -1

cimport cython
from gpuq._memory.storage cimport Place
from gpuq._scheduler.batch cimport Batch
from gpuq._scheduler.commands cimport Command
from gpuq._scheduler.fairness cimport Lane

cdef double _UNTIMED_SECONDS, _SAMPLED_SECONDS, _DOUBT_SECONDS, _BELIEF_SECONDS
cdef int _SAMPLE

cdef class Stopwatch:
    cdef readonly double freed_at
    cdef bint timed, doubt
    cdef int skipped

    cpdef start(self, Batch batch, list parts)
    cpdef pack(self, Command job, Place place, list parts)
    cpdef stop(self, Batch batch, list parts)
    @cython.locals(now=double, seconds=double, ratio=double, job=Command, lane=Lane)
    cpdef read(self, Batch batch, marks)
    cpdef abandon(self, Batch batch)
    @cython.locals(settled=bint)
    cdef bint _due(self, Batch batch) except -1

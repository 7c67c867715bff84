cimport cython
from gpuq.memory.storage cimport Place
from gpuq.scheduler.batch cimport Batch
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.core.fairness cimport Lane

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

cimport cython
from gpuq.graph.group_replay cimport log_as, stage_job, sum_up, tell_fresh
from gpuq.graph.replay cimport log_steps, moved
from gpuq.graph.scratch cimport Scratch
from gpuq.graph.temporaries cimport Arena
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.jobs.buffer_job cimport BufferJob

cdef class LongReplay(BufferJob):
    cdef object schedule, first_error
    cdef Scratch scratch
    cdef Arena arena
    cdef dict targets, by_device
    cdef frozenset fresh
    cdef list jobs
    cdef Py_ssize_t ended

    @cython.locals(jobs=list, job=BaseJob, most=Py_ssize_t)
    cpdef bint admit(self) except -1
    @cython.locals(job=BufferJob, targets=dict, own=dict, shared=list)
    cdef _queue(self, stage)

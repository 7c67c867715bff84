cimport cython
from gpuq.graph.replay cimport ReplayJob, begin_steps, moved
from gpuq.graph.scratch cimport Scratch
from gpuq.graph.temporaries cimport Arena
from gpuq.log.record cimport Call
from gpuq.scheduler.core.device cimport DeviceState
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.group cimport Group

cdef frozenset _NOTHING

@cython.locals(jobs=list)
cpdef BaseJob new_replay(DeviceState home, label, list stages, Scratch scratch, Arena arena, dict targets, temporaries)
@cython.locals(job=BufferJob)
cpdef BufferJob stage_job(label, stage, Arena arena, dict targets, list earlier)
cpdef tell_fresh(BufferJob job, stage, frozenset fresh, dict targets)
@cython.locals(call=Call)
cpdef log_as(BaseJob job, stage, BaseJob replay)
@cython.locals(job=BaseJob)
cpdef sum_up(BaseJob replay, list jobs)

cdef class GroupReplay(Group):
    cdef list stages
    cdef dict targets

    @cython.locals(member=BaseJob)
    cpdef brief(self)

cdef class _Stages(GroupReplay):
    cdef Scratch scratch
    cdef frozenset fresh

    @cython.locals(position=Py_ssize_t)
    cpdef brief(self)

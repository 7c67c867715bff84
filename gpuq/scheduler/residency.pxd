cimport cython
from gpuq.memory.pool cimport Block, Pool
from gpuq.memory.storage cimport Place
from gpuq.scheduler.jobs.buffer_job cimport DataJob
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.operands cimport Access, Span
from gpuq.scheduler.core.device cimport Port

@cython.final
cdef class Placer:
    cdef public Port port
    cdef public Place place
    cdef public Pool pool
    cdef public object chores, eviction, errands, ceiling

    @cython.locals(position=Py_ssize_t, span=Span, access=Access)
    cpdef bint bring(self, DataJob job) except -1
    @cython.locals(found=dict, position=Py_ssize_t, span=Span, access=Access)
    cpdef list _resources(self, DataJob job)
    @cython.locals(lacking=list, resource=Resource, block=Block)
    cpdef list _take(self, list resources, dict blocks)
    @cython.locals(resources=list, blocks=dict, enough=bint, resource=Resource)
    cpdef bint _grant(self, DataJob job) except -1
    @cython.locals(position=Py_ssize_t, span=Span, access=Access, resource=Resource, stale=dict)
    cpdef _fetch(self, DataJob job)

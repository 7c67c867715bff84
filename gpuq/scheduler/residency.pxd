cimport cython
from gpuq.memory.pool cimport Block, Pool
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.operands cimport Access, Span
from gpuq.scheduler.core.device cimport OpenDevice

@cython.final
cdef class Residency:
    cdef public OpenDevice opened
    cdef public DeviceMemory memory
    cdef public Pool pool
    cdef readonly list waiting
    cdef public object eviction, underway, ceiling

    @cython.locals(position=Py_ssize_t, span=Span, access=Access)
    cpdef bint bring(self, BufferJob job) except -1
    @cython.locals(lacking=list, absent=list, resource=Resource, block=Block)
    cpdef list _take(self, list resources, dict blocks)
    @cython.locals(resources=list, blocks=dict, enough=bint, resource=Resource, replica=Replica)
    cpdef bint _grant(self, BufferJob job) except -1
    @cython.locals(position=Py_ssize_t, span=Span, access=Access, resource=Resource, stale=dict)
    cpdef _fetch(self, BufferJob job)

cimport cython
from gpuq.memory.placement cimport Part, Placement
from gpuq.memory.pool cimport Block, Pool
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.moves cimport fetch, follow_moves
from gpuq.scheduler.jobs.operands cimport Access, Span
from gpuq.scheduler.core.device cimport OpenDevice

cdef int _GENEROUS

@cython.final
cdef class Residency:
    cdef public OpenDevice opened
    cdef public DeviceMemory memory
    cdef public Pool pool
    cdef readonly list waiting
    cdef public object eviction, underway, ceiling, thrift

    @cython.locals(position=Py_ssize_t, span=Span, access=Access)
    cpdef bint bring(self, BufferJob job) except -1
    @cython.locals(placement=Placement)
    cpdef Placement _place(self, BufferJob job, int thrift)
    @cython.locals(lacking=list, part=Part, block=Block)
    cpdef list _take(self, Placement placement, list blocks)
    @cython.locals(placement=Placement, blocks=list, enough=bint, position=Py_ssize_t)
    cpdef bint _grant(self, BufferJob job, int thrift) except -1
    @cython.locals(resource=Resource, replica=Replica, old=Replica, found=list)
    cdef _make(self, BufferJob job, Part part, Block block)

@cython.locals(part=Part, replica=Replica)
cdef bint _is_held_up(Placement placement) except -1

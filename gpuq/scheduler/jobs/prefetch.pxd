cimport cython
from gpuq.memory.pool cimport Block
from gpuq.memory.ranges cimport Ranges
from gpuq.memory.storage cimport Replica
from gpuq.scheduler.core.device cimport OpenDevice
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.moves cimport Move
from gpuq.scheduler.jobs.operands cimport Access, Span
from gpuq.scheduler.jobs.routes cimport in_bounce

@cython.locals(made=dict, replica=Replica, followed=bint)
cpdef bint prefetch(BufferJob producer) except -1
@cython.locals(opened=OpenDevice, position=Py_ssize_t, span=Span, access=Access, taken=Ranges)
cdef _anticipate(BufferJob producer)
@cython.locals(written=dict, needed=dict, position=Py_ssize_t, span=Span, access=Access, ranges=Ranges)
cdef list _handed_on(BufferJob producer, BufferJob follower)
@cython.locals(opened=OpenDevice, resource=Resource, source=Replica, target=Replica, block=Block, borrowed=bint)
cdef Replica _prefetch(BufferJob producer, BufferJob follower, Span span)

cimport cython
from gpuq.memory.ranges cimport Ranges
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.chunks cimport Chunk, Transfer
from gpuq.scheduler.jobs.operands cimport Access, Span
from gpuq.scheduler.jobs.routes cimport Piece, Route, Step, in_bounce

cdef long long _BRIEF_BYTES

cdef class Move(Transfer):
    cdef readonly long long nbytes
    cdef readonly Replica target
    cdef readonly Ranges ranges
    cdef public object then
    cdef Resource resource
    cdef list found
    cdef object kind
    cdef bint landed

    @cython.locals(pieces=list, replica=Replica, lo=cython.longlong, hi=cython.longlong)
    cpdef Move launch(self)
    @cython.locals(replica=Replica, piece=Piece)
    cpdef launch_behind(self, BufferJob producer)
    @cython.locals(route=Route, step=Step)
    cdef queue_step(self)
    cdef bint hurries(self) except -1
    @cython.locals(resource=Resource, replicas=list, target=Replica, replica=Replica, ranges=list, each=Move, lo=cython.longlong, hi=cython.longlong)
    cpdef leave(self)
    cdef _land(self)

@cython.locals(position=Py_ssize_t, span=Span, access=Access, move=Move)
cpdef follow_moves(BufferJob job)
cdef _follow(BufferJob job, Move move, long long lo, long long hi)
@cython.locals(
    memory=DeviceMemory, stale=dict, position=Py_ssize_t, span=Span, access=Access,
    resource=Resource, replica=Replica, found=list, ranges=Ranges, move=Move, lo=cython.longlong, hi=cython.longlong,
)
cpdef fetch(BufferJob job)
@cython.locals(source=DeviceMemory, ranges=Ranges)
cdef _note_taken(Resource resource, Replica replica, long long lo, long long hi, DeviceMemory by)

cimport cython
from gpuq.memory.borrows cimport ArrayBorrow, Borrows
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.core.fairness cimport FairQueue
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.chunks cimport Chunk, Transfer
from gpuq.scheduler.jobs.commands cimport Command, copy_command
from gpuq.scheduler.jobs.operands cimport Span, Staged
from gpuq.scheduler.jobs.routes cimport Piece, Place, in_array, in_replica

cdef Borrows _borrows
cdef tuple _FETCHES

cdef class TransferJob(Transfer):
    cdef readonly object source, target
    cdef readonly long long nbytes
    cdef long long foreign
    cdef bint spills

    @cython.locals(span=Span)
    cpdef FairQueue fair_queue(self, int priority)
    @cython.locals(ran=bint)
    cpdef release(self)
    @cython.locals(span=Span, sole=Replica)
    cdef bint _is_local(self) except -1
    @cython.locals(
        goal=Place, origin=Place, memory=DeviceMemory, span=Span, replica=Replica, pieces=list,
        lo=cython.longlong, hi=cython.longlong,
    )
    cdef list _pieces(self, bint behind)
    @cython.locals(span=Span)
    cdef Place _destination(self)

@cython.locals(nbytes=cython.longlong)
cpdef bint outsize(Span span, DeviceMemory memory) except -1

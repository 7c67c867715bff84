cimport cython
from gpuq.memory.borrows cimport Claim, Claims
from gpuq.memory.pool cimport Block
from gpuq.memory.staging cimport Slot
from gpuq.memory.storage cimport Place, Replica
from gpuq.scheduler.core.hazards cimport Resource

cdef Claims _claims
cdef object _copy

@cython.final
cdef class Access:
    cdef readonly bint reads, writes, replaces, mends, remote

cdef class Operand:
    cpdef bytes descriptor(self, Place place)
    cpdef tuple locate(self, Place place)

cdef class Span(Operand):
    cdef readonly Resource resource
    cdef readonly long long lo, hi
    cdef unsigned long long buffer, offset
    cdef bytes packed

    cpdef bint overlaps(self, Span other)
    @cython.locals(replica=Replica)
    cpdef Replica replica(self, Place place)
    @cython.locals(block=Block)
    cpdef bytes descriptor(self, Place place)
    @cython.locals(block=Block)
    cpdef tuple locate(self, Place place)

cdef class Staged(Operand):
    cdef public Claim claim
    cdef public Slot slot
    cdef readonly Py_ssize_t nbytes
    cdef readonly bint loads

    @cython.locals(claim=Claim, slot=Slot)
    cpdef reserve(self, Place place)
    @cython.locals(claim=Claim, slot=Slot)
    cpdef release(self, Place place, bint ran)

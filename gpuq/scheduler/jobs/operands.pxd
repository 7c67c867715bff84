cimport cython
from gpuq.memory.borrows cimport ArrayBorrow, Borrows
from gpuq.memory.pool cimport Block
from gpuq.memory.staging cimport Slot
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.core.hazards cimport Resource

cdef Borrows _borrows
cdef object _copy

@cython.final
cdef class Access:
    cdef readonly bint reads, writes, replaces, unspoils, remote

cdef class Operand:
    cpdef bytes descriptor(self, DeviceMemory memory)
    cpdef tuple locate(self, DeviceMemory memory)

cdef class Span(Operand):
    cdef readonly Resource resource
    cdef readonly long long lo, hi
    cdef unsigned long long buffer, offset
    cdef bytes packed

    @cython.locals(target=Span)
    cpdef Span moved(self, dict targets)
    cpdef Py_ssize_t extent(self) except -1
    cpdef bint overlaps(self, Span other)
    @cython.locals(replica=Replica)
    cpdef Replica replica(self, DeviceMemory memory)
    @cython.locals(replica=Replica, block=Block, offset=cython.ulonglong)
    cpdef bytes descriptor(self, DeviceMemory memory)
    @cython.locals(replica=Replica, block=Block)
    cpdef tuple locate(self, DeviceMemory memory)
    cdef long long _at(self, Replica replica) noexcept

@cython.final
cdef class Window(Span):
    cdef Py_ssize_t before, after

cdef class Staged(Operand):
    cdef public ArrayBorrow borrow
    cdef public Slot slot
    cdef readonly Py_ssize_t nbytes
    cdef readonly bint loads

    @cython.locals(borrow=ArrayBorrow, slot=Slot)
    cpdef reserve(self, DeviceMemory memory)
    @cython.locals(borrow=ArrayBorrow, slot=Slot)
    cpdef release(self, DeviceMemory memory, bint ran)

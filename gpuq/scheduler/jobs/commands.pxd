cimport cython
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.core.fairness cimport FairQueue
from gpuq.scheduler.jobs.operands cimport Access, Operand, Span, Staged
from gpuq.scheduler.core.device cimport OpenDevice
from gpuq.scheduler.core.job cimport BaseJob

cdef int _HIGH
cdef tuple _COPIES, _REPLACES

@cython.locals(fair_queues=list, position=Py_ssize_t)
cpdef FairQueue compute_queue(OpenDevice opened, BaseJob job, int priority)
@cython.locals(origin=tuple, goal=tuple)
cpdef bytes copy_command(DeviceMemory memory, Operand source, Operand target, nbytes)

cdef class Command(BufferJob):
    cdef public list arrays
    cdef public Estimate estimate
    cdef public double charged
    cdef public bint transfers, mapped, reports

    cdef init_command(self, OpenDevice opened, label, list spans, tuple accesses, list arrays)
    @cython.locals(staged=Staged)
    cpdef reserve(self)
    cpdef pack(self, DeviceMemory memory, list parts)
    cpdef bint packs_as_is(self) except -1
    cpdef gather(self, list found)
    cpdef bint resume(self) except -1
    @cython.locals(staged=Staged, ran=bint)
    cpdef release(self)

cdef class CopyJob(Command):
    cdef readonly Operand source, target
    cdef readonly object nbytes

    @cython.locals(span=Span)
    cdef init_copy(self, OpenDevice opened, label, list spans, tuple accesses, list arrays, Operand source, Operand target)

cdef class FillJob(CopyJob):
    cdef bytes pattern
    cdef object word

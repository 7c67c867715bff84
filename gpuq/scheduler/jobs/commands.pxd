cimport cython
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.core.fairness cimport FairQueue
from gpuq.scheduler.jobs.operands cimport Access, Operand, Span, Staged
from gpuq.scheduler.core.device cimport OpenDevice, Program

cdef int _HIGH

cdef class Command(BufferJob):
    cdef public list arrays
    cdef public Estimate estimate
    cdef public double charged
    cdef public bint transfers

    @cython.locals(fair_queues=list, position=Py_ssize_t)
    cpdef FairQueue fair_queue(self, int priority)
    @cython.locals(staged=Staged)
    cpdef reserve(self)
    cpdef pack(self, DeviceMemory memory, list parts)
    @cython.locals(staged=Staged, ran=bint)
    cpdef release(self)

@cython.final
cdef class Launch:
    cdef readonly Program program
    cdef readonly Estimate estimate
    cdef bytes groups, push

cdef class DispatchJob(Command):
    cdef readonly Launch launch
    cdef readonly list bound

    cpdef bind(self, Launch launch, list bound)
    @cython.locals(launch=Launch, operand=Operand)
    cpdef pack(self, DeviceMemory memory, list parts)

cdef class CopyJob(Command):
    cdef readonly Operand source, target
    cdef public object nbytes

    cpdef bind(self, Operand source, Operand target, nbytes)

cdef class FillJob(CopyJob):
    cdef readonly object word

cimport cython
from gpuq.memory.borrows cimport ArrayBorrow
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.core.fairness cimport FairQueue
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.commands cimport CopyJob
from gpuq.scheduler.jobs.operands cimport Span, Staged

cdef tuple _FETCHES

cdef class DownloadJob(CopyJob):
    cdef list local

    @cython.locals(span=Span)
    cpdef FairQueue fair_queue(self, int priority)
    @cython.locals(span=Span, memory=DeviceMemory, staged=Staged)
    cpdef bint admit(self) except -1

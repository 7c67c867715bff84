cimport cython
from gpuq.log.record cimport Record
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.jobs.dispatch cimport GeneralDispatchJob

cdef double _SLACK

cdef class SlicedDispatchJob(GeneralDispatchJob):
    cdef public bint divides, lined_up
    cdef bint slicing
    cdef Estimate total
    cdef object position, count, most
    cdef double pace, elapsed, slice_seconds
    cdef Record log

    cpdef bint is_long(self, Estimate estimate) except -1
    cpdef note(self, Command part, groups)

cdef class Slice(Command):
    cdef SlicedDispatchJob whole
    cdef object first, stop

cimport cython
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.core.device cimport OpenDevice

@cython.final
cdef class Encoding:
    cdef readonly bint transfers
    cdef readonly Py_ssize_t barriers
    cdef object _held
    cdef bytes _packed
    cdef bint _worth_keeping, _used

    cpdef bytes packed(self, queue)

@cython.final
cdef class Segment:
    cdef readonly Py_ssize_t start, stop
    cdef readonly Estimate estimate
    cdef public Encoding encoding
    cdef public dict guesses

@cython.final
cdef class SegmentPlan:
    cdef readonly OpenDevice opened
    cdef readonly list steps, estimates
    cdef public list unbuilt
    cdef readonly dict segments
    cdef list _resources, _replicas, _whereabouts

    @cython.locals(memory=DeviceMemory, replicas=list, resource=Resource)
    cpdef locate(self)
    @cython.locals(segment=Segment)
    cpdef Estimate expected(self, start)
    @cython.locals(segment=Segment, later=Segment)
    cpdef Segment segment(self, start)

cimport cython
from gpuq.graph.encodings cimport Encoding, Encodings
from gpuq.memory.pool cimport Block
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.core.device cimport OpenDevice
from gpuq.scheduler.jobs.operands cimport Span

cdef class Segment

@cython.final
cdef class StandIn:
    cdef readonly Resource resource
    cdef readonly Py_ssize_t number
    cdef readonly long long offset
    cdef list own
    cdef Replica own_sole

    @cython.locals(resource=Resource, real=Replica, replica=Replica, shift=cython.longlong, shown=list)
    cdef show(self, DeviceMemory memory, Span target)
    cdef hide(self)

@cython.final
cdef class Segment:
    cdef readonly Py_ssize_t start, stop, levels
    cdef readonly Estimate estimate
    cdef Encodings plain, stamped
    cdef public dict guesses
    cdef list jobs, barriers, stand_ins
    cdef readonly bint transfers

    @cython.locals(encodings=Encodings)
    cdef give_back(self, Encoding encoding)

@cython.final
cdef class SegmentPlan:
    cdef readonly OpenDevice opened
    cdef readonly list steps, estimates
    cdef public list unbuilt
    cdef public double seconds
    cdef readonly dict segments, stand_ins
    cdef list _replicas, _whereabouts

    @cython.locals(memory=DeviceMemory, replicas=list, replica=Replica, span=Span)
    cpdef list locate(self, list spans)
    @cython.locals(encodings=Encodings, encoding=Encoding, stand_in=StandIn)
    cpdef Encoding encode(self, Segment segment, list given, list whereabouts, bint stamped)
    @cython.locals(segment=Segment)
    cpdef Estimate expected(self, start)
    @cython.locals(segment=Segment, later=Segment)
    cpdef Segment segment(self, start)

@cython.locals(block=Block)
cdef _whereabouts(replica)

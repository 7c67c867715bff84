cimport cython
from gpuq.memory.pool cimport Block
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.core.device cimport OpenDevice
from gpuq.scheduler.jobs.commands cimport Command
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
cdef class _Held:
    cdef readonly OpenDevice opened
    cdef readonly list jobs, reporting
    cdef readonly dict kept

    @cython.locals(parts=list, position=Py_ssize_t, job=Command)
    cdef bytes pack(self, Segment segment)
    cdef Command ready(self, Command model)

@cython.final
cdef class Encoding:
    cdef _Held _held
    cdef list whereabouts, reporting
    cdef bytes _packed
    cdef bint _worth_keeping
    cdef long long proof, _uses

    cdef bint is_kept(self) except -1
    @cython.locals(kept=dict)
    cpdef bytes packed(self, queue)

@cython.final
cdef class Segment:
    cdef readonly Py_ssize_t start, stop, levels
    cdef readonly Estimate estimate
    cdef public Encoding encoding
    cdef public dict guesses
    cdef list jobs, barriers, stand_ins, idle
    cdef readonly bint transfers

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
    @cython.locals(old=Encoding, moved=bint, stand_in=StandIn)
    cpdef Encoding encode(self, Segment segment, list given, list whereabouts)
    @cython.locals(segment=Segment)
    cpdef Estimate expected(self, start)
    @cython.locals(segment=Segment, later=Segment)
    cpdef Segment segment(self, start)

@cython.locals(block=Block)
cdef _whereabouts(replica)

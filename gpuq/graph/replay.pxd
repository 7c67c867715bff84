cimport cython
from gpuq.graph.segments cimport Encoding, SegmentPlan, Segment
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.device cimport DeviceState

@cython.locals(jobs=list, job=BufferJob)
cpdef BaseJob new_replay(DeviceState home, label, list stages)

cdef class SegmentJob(Command):
    cdef Segment segment
    cdef Encoding encoding
    cdef bytes packed

    cdef load(self, SegmentPlan plan, Segment segment)

cdef class ReplayJob(SegmentJob):
    cdef SegmentPlan plan
    cdef Py_ssize_t position
    cdef SegmentJob ahead
    cdef readonly list records

    @cython.locals(plan=SegmentPlan)
    cpdef enter(self)
    @cython.locals(plan=SegmentPlan, segment=Segment)
    cpdef bint admit(self) except -1
    @cython.locals(job=SegmentJob)
    cdef _send_ahead(self, SegmentPlan plan, Segment segment)

cimport cython
from gpuq.graph.scratch cimport Scratch
from gpuq.graph.segments cimport Encoding, SegmentPlan, Segment
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.jobs.operands cimport Span
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.device cimport DeviceState

cdef frozenset _NOTHING
cdef list _NO_JOBS

@cython.locals(jobs=list, job=BufferJob)
cpdef BaseJob new_replay(DeviceState home, label, list stages, Scratch scratch)

cdef class SegmentJob(Command):
    cdef Segment segment
    cdef Encoding encoding
    cdef bytes packed

    cdef load(self, SegmentPlan plan, Segment segment)

cdef class ReplayJob(SegmentJob):
    cdef object stage, skipped
    cdef list outside
    cdef SegmentPlan plan
    cdef Scratch scratch
    cdef public frozenset fresh
    cdef Py_ssize_t position
    cdef SegmentJob ahead
    cdef readonly list records

    @cython.locals(plan=SegmentPlan, producer=BaseJob)
    cpdef enter(self)
    @cython.locals(plan=SegmentPlan, segment=Segment)
    cpdef bint admit(self) except -1
    cpdef fail(self, error)
    cdef _choose_plan(self)
    @cython.locals(span=Span, producer=BaseJob)
    cdef bint _meets_failure(self) except -1
    @cython.locals(job=SegmentJob)
    cdef _send_ahead(self, SegmentPlan plan, Segment segment)

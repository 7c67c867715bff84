cimport cython
from gpuq.graph.scratch cimport Scratch
from gpuq.graph.segments cimport Encoding, SegmentPlan, Segment
from gpuq.graph.temporaries cimport Arena, Loan
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.jobs.dispatch cimport DispatchJob
from gpuq.scheduler.jobs.operands cimport Span
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.device cimport DeviceState

cdef frozenset _NOTHING
cdef list _NO_JOBS, _NO_SPANS, _NOWHERE

@cython.locals(jobs=list)
cpdef BaseJob new_replay(DeviceState home, label, list stages, Scratch scratch, Arena arena, dict targets, temporaries)
@cython.locals(span=Span)
cpdef list moved(list spans, dict targets)
@cython.locals(job=BufferJob)
cpdef BufferJob stage_job(label, stage, Arena arena, dict targets, list earlier)
cpdef tell_fresh(BufferJob job, stage, frozenset fresh, dict targets)

cdef class ReplayJob

cdef class SegmentJob(Command):
    cdef ReplayJob replay
    cdef Segment segment
    cdef Encoding encoding
    cdef bytes packed

    cdef load(self, Segment segment, Encoding encoding)
    @cython.locals(replay=ReplayJob, job=DispatchJob)
    cpdef gather(self, list found)

cdef class ReplayJob(SegmentJob):
    cdef object stage, skipped
    cdef list outside, loans, given, whereabouts
    cdef dict targets, failed
    cdef Arena arena
    cdef double seconds
    cdef SegmentPlan plan
    cdef Scratch scratch
    cdef public frozenset fresh
    cdef Py_ssize_t position
    cdef Command ahead
    cdef readonly list records

    @cython.locals(plan=SegmentPlan, producer=BaseJob)
    cpdef enter(self)
    cpdef bint admit(self) except -1
    @cython.locals(loan=Loan, span=Span, spans=list)
    cdef _borrow(self, Arena arena)
    @cython.locals(plan=SegmentPlan, segment=Segment, last=bint, job=Command, ahead=SegmentJob, encoding=Encoding)
    cdef bint _advance(self) except -1
    cpdef fail(self, error)
    @cython.locals(loan=Loan)
    cdef _choose_plan(self)
    @cython.locals(span=Span, producer=BaseJob)
    cdef bint _meets_failure(self) except -1
    cdef Command _sliced(self, SegmentPlan plan, Segment segment)
    cdef _send_ahead(self, SegmentPlan plan, Segment segment, Command job)

cimport cython
from gpuq.log.outline cimport Replay, StepInfo
from gpuq.log.record cimport Record

@cython.final
cdef class Run:
    cdef public Record record
    cdef readonly Py_ssize_t start, stop
    cdef public object stamps

@cython.final
cdef class Steps:
    cdef Record stage
    cdef public list outline, sent, runs
    cdef Replay replay
    cdef object prefix
    cdef public dict faults
    cdef public object fault

    @cython.locals(stage=Record, made=dict, info=StepInfo, record=Record, run=Run, shared=list, producers=list)
    cpdef list records(self)
    @cython.locals(stage=Record, until=double, ready_at=double, producer=Record)
    cdef _charge(self, Record record, list producers)

@cython.locals(segment=Record, record=Record, leads=list, lead=double, start=double, end=double, position=Py_ssize_t)
cdef _share_out(Run run, list records)

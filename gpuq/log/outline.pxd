cimport cython
from gpuq.log.record cimport Hazard, Record

@cython.final
cdef class StepInfo:
    cdef readonly object number, device, label, kind, nbytes
    cdef public list earlier, named, uses, exposed

@cython.final
cdef class History:
    cdef list edges, writers, readers

    cpdef list users(self, lo, hi, bint wrote)
    cdef Py_ssize_t _split(self, edge) except -1

@cython.final
cdef class Outline:
    cdef readonly list steps
    cdef set named
    cdef object _histories

    @cython.locals(step=StepInfo)
    cpdef histories(self)

@cython.final
cdef class Replay:
    cdef readonly object job
    cdef Outline outline
    cdef dict places, _stand_ins

    @cython.locals(after=list, hazard=Hazard, start=cython.longlong, stop=cython.longlong, offset=cython.longlong, lo=cython.longlong, hi=cython.longlong)
    cpdef list after(self, StepInfo step, Record stage)
    cpdef list shared(self, Record stage)
    @cython.locals(numbers=list)
    cpdef list users(self, serial, lo, hi, bint wrote)

@cython.locals(replay=Replay, after=list, hazard=Hazard)
cpdef list after_of(Record record)
cdef list _others(Record record)
@cython.locals(replay=Replay)
cdef list _producers(Hazard hazard, serial, lo, hi)

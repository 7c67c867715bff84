cimport cython
from gpuq.log.outline cimport after_of
from gpuq.log.record cimport Call, Record
from gpuq.log.steps cimport Steps

@cython.final
cdef class Formatter:
    cdef str run, worker
    cdef double epoch

    @cython.locals(extra=str, sampled=str, record=Record)
    cpdef list heads(self, subject, Call call)
    @cython.locals(submitted_at=double, after=list)
    cdef str _head(self, Record record, Call call, str extra, str sampled)
    @cython.locals(part=Record)
    cdef str _parts(self, list parts)
    @cython.locals(micros=cython.longlong)
    cdef str _moment(self, double reading)

@cython.locals(nanos=cython.longlong)
cdef str _micros(double seconds)
@cython.locals(record=Record)
cdef Record _end_of_steps(Record replay, Call call)

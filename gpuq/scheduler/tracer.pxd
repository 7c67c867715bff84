cimport cython
from gpuq.log.record cimport Call, Record
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.meter cimport Meter
from gpuq.scheduler.core.scopes cimport ScopeState, tenant_of

@cython.final
cdef class Tracer:
    cdef readonly object log_writer, exporter
    cdef readonly bint on
    cdef bint timing, by_steps
    cdef double chance
    cdef Meter meter
    cdef public long long batches

    @cython.locals(parent=BaseJob, call=Call, record=Record)
    cpdef begin(self, BaseJob job, BaseJob cause)
    @cython.locals(call=Call, record=Record, wanted=bint)
    cpdef end(self, BaseJob job)
    @cython.locals(call=Call)
    cpdef Call new_call(self, long long job, long long stream, ScopeState scope)
    @cython.locals(lots=Py_ssize_t)
    cdef double _pick(self, ScopeState scope) except -1
    @cython.locals(measured=bint, call=Call)
    cdef Call _watch(self, BaseJob job)
    @cython.locals(kept=bint)
    cdef _log(self, writer, BaseJob job, Record record, Call call)

cimport cython
from gpuq.data.buffer cimport Buffer, allocate, is_same
from gpuq.ops.steps cimport LinkedStep
from gpuq.runtime.context cimport Context, current
from gpuq.scheduler.core.device cimport DeviceState, OpenDevice
from gpuq.scheduler.jobs.operands cimport Span

cdef dict _scripts
cdef int _APART, _SAME, _OVERLAPPING
cdef tuple _NONE

@cython.final
cdef class LinkedScript:
    cdef readonly list stand_ins, made, results, steps
    cdef bint moves

@cython.final
cdef class OpCall:
    cdef readonly object op
    cdef readonly tuple inputs
    cdef tuple names, outs
    cdef public tuple scalars, numbers
    cdef readonly list buffers
    cdef readonly Context context
    cdef readonly DeviceState state

    cpdef run(self, write, tuple options)
    @cython.locals(
        alignment=cython.longlong, parts=list, buffer=Buffer, scripts=dict, linked=LinkedScript,
    )
    cpdef LinkedScript script(self, write, tuple key, tuple options)
    @cython.locals(buffers=list, targets=dict, buffer=Buffer, jobs=list, step=LinkedStep)
    cpdef list jobs(self, LinkedScript linked)
    @cython.locals(jobs=list)
    cpdef queue(self, LinkedScript linked)
    @cython.locals(buffers=list, position=Py_ssize_t, buffer=Buffer, state=DeviceState)
    cdef _check(self, DeviceState device)

cdef int _lies(Buffer out, Buffer given) except -1
@cython.locals(targets=dict, slot=Py_ssize_t, stand_in=Buffer, buffer=Buffer, span=Span)
cdef dict _targets(list stand_ins, list buffers)

cimport cython
from gpuq.data.buffer cimport Buffer, allocate
from gpuq.launch.call cimport dispatch_job
from gpuq.runtime.context cimport Context, current
from gpuq.scheduler.core.device cimport DeviceState
from gpuq.scheduler.jobs.operands cimport Span

cdef dict _scripts

@cython.final
cdef class OpCall:
    cdef readonly object op, scope, device
    cdef readonly list inputs, forms
    cdef Buffer out
    cdef DeviceState state

    cdef _check_kinds(self, dict given)
    @cython.locals(context=Context, buffer=Buffer, state=DeviceState)
    cdef _choose_device(self, dict given)
    @cython.locals(out=Buffer, result=Buffer, buffers=list, forms=list, jobs=list, views=list)
    cpdef Buffer queue(self, script, list estimates=*)
    @cython.locals(each=Buffer)
    cdef bint _can_write(self, Buffer out, result) except -1

@cython.locals(span=Span, nbytes=cython.longlong)
cdef Buffer _view(Buffer buffer, long long offset, size, dtype)

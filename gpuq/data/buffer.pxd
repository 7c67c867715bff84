cimport cython
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.operands cimport Span
from gpuq.scheduler.core.device cimport DeviceState

@cython.final
cdef class Buffer:
    cdef object __weakref__
    cdef readonly Span _span
    cdef readonly tuple _shape
    cdef readonly object _dtype
    cdef readonly Buffer _base
    cdef readonly bint _owns

    cpdef Buffer _alias(self, Span span, tuple shape, dtype)

cpdef Buffer allocate(tuple shape, dtype, DeviceState home, scope)
@cython.locals(span=Span)
cpdef Buffer temporary(DeviceState home, nbytes)
cpdef Span new_span(nbytes, DeviceState home, scope)

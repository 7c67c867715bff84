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

cpdef Buffer allocate(tuple shape, dtype, DeviceState home, scope)
cpdef Span new_span(nbytes, DeviceState home, scope)

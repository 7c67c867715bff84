cimport cython
from gpuq._scheduler.hazards cimport Resource
from gpuq._scheduler.operands cimport Span
from gpuq._scheduler.port cimport DeviceState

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

cimport cython
from gpuq.data.buffer cimport Buffer
from gpuq.runtime.context cimport Context, current
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.operands cimport Span

@cython.final
cdef class Key:
    cdef object _name
    cdef bint _by_shape
    cdef int _depth
    cdef list _places, _kept
    cdef readonly list objects, operands, buffers, targets
    cdef readonly tuple value

    @cython.locals(buffer=Buffer, span=Span, resources=set)
    cdef _find_targets(self)
    cpdef tuple _all(self, kind, values)
    cpdef _of(self, value)
    @cython.locals(span=Span, resource=Resource, operand=tuple)
    cpdef _buffer(self, Buffer buffer)

cdef Span _aligned(Resource resource, long long lo, long long hi)

cimport cython
from gpuq.data.buffer cimport Buffer

cdef frozenset _PLAIN

@cython.final
cdef class Variable:
    cdef readonly object home, name, key
    cdef dict _looked_into

    cpdef value(self)
    cpdef state(self, list objects)
    @cython.locals(buffer=Buffer, states=list)
    cdef _state(self, value, list objects, int depth)

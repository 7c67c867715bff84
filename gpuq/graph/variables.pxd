cimport cython
from gpuq.data.buffer cimport Buffer

cdef int _MOST_DEPTH

@cython.final
cdef class Variable:
    cdef readonly object home, name, key

    cpdef value(self)
    cpdef state(self, list objects)

@cython.locals(buffer=Buffer)
cdef _state(value, list objects, int depth)

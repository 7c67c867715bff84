cimport cython
from gpuq.scheduler.core.hazards cimport Resource

@cython.final
cdef class Scratch:
    cdef readonly dict made
    cdef list _unseeded, _held
    cdef frozenset _fresh

    @cython.locals(changed=bint, resource=Resource)
    cpdef frozenset review(self)
    @cython.locals(resource=Resource)
    cpdef claim(self)

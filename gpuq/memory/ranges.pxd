cimport cython

@cython.final
cdef class Ranges:
    cdef list _lists

    @cython.locals(twin=Ranges)
    cpdef Ranges copy(self)
    cpdef add(self, lo, hi)
    cdef tuple _around(self, lo, hi)
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, first=Py_ssize_t, last=Py_ssize_t, edges=list)
    cdef _paint(self, lo, hi, int parity)

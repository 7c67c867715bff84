cimport cython

@cython.final
cdef class Ranges:
    cdef public list edges

    cpdef add(self, lo, hi)
    @cython.locals(first=Py_ssize_t, last=Py_ssize_t)
    cdef _paint(self, lo, hi, int parity)

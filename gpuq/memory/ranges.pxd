cimport cython

@cython.final
cdef class Ranges:
    cdef list _lists

    @cython.locals(twin=Ranges)
    cpdef Ranges copy(self)
    cpdef add(self, lo, hi)
    cpdef remove(self, lo, hi)
    cpdef list within(self, lo, hi)
    cpdef list gaps(self, lo, hi)
    @cython.locals(edges=list, i=Py_ssize_t)
    cpdef list all(self)
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, first=Py_ssize_t, last=Py_ssize_t, edges=list, cuts=list, i=Py_ssize_t)
    cdef list _parts(self, lo, hi, int parity)
    cdef tuple _around(self, lo, hi)
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, first=Py_ssize_t, last=Py_ssize_t, edges=list)
    cdef _paint(self, lo, hi, int parity)

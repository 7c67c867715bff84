cimport cython

cdef list _NO_LISTS

@cython.final
cdef class Ranges:
    cdef list _lists
    cdef long long _lo, _hi

    @cython.locals(other=Ranges)
    cpdef Ranges copy(self)
    cpdef add(self, long long lo, long long hi)
    cpdef remove(self, long long lo, long long hi)
    cpdef list within(self, long long lo, long long hi)
    @cython.locals(first=cython.longlong, last=cython.longlong, found=list)
    cpdef list gaps(self, long long lo, long long hi)
    @cython.locals(edges=list, i=Py_ssize_t)
    cpdef list all(self)
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, first=Py_ssize_t, last=Py_ssize_t, edges=list, cuts=list, i=Py_ssize_t)
    cdef list _parts(self, lo, hi, int parity)
    cdef tuple _around(self, lo, hi)
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, first=Py_ssize_t, last=Py_ssize_t, edges=list)
    cdef _paint(self, lo, hi, int parity)

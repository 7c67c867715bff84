cimport cython

@cython.final
cdef class Claim:
    cdef public object array, target, label, owner, address, lo, hi
    cdef public Py_ssize_t nbytes
    cdef public bint writes, writable, plain, held

@cython.final
cdef class Zone:
    cdef public object hi
    cdef public set readers, writers
    cdef public list frozen

@cython.final
cdef class Claims:
    cdef public object lock
    cdef public list starts, zones

    cpdef check(self, Claim claim)
    @cython.locals(first=Py_ssize_t, last=Py_ssize_t, zone=Zone)
    cpdef hold(self, Claim claim)
    @cython.locals(position=Py_ssize_t, zone=Zone)
    cpdef release(self, Claim claim)
    @cython.locals(first=Py_ssize_t, last=Py_ssize_t, zone=Zone)
    cdef tuple _search(self, Claim claim)

cimport cython

cdef object _set_writable

@cython.final
cdef class Frozen:
    cdef object array
    cdef Py_ssize_t readers
    cdef dict views

@cython.final
cdef class Freezer:
    cdef dict _frozen

    @cython.locals(frozen=Frozen)
    cpdef Frozen freeze(self, array, bint writable)
    @cython.locals(pending=list, each=Frozen, base=Frozen)
    cpdef thaw(self, Frozen frozen)
    cdef Frozen _base(self, array)

cdef bint _make_writable(array) except -1

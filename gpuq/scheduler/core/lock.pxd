cimport cython

cdef object _acquire, _release, _is_owned, _check_stack
cdef dict _pending_signals

@cython.final
cdef class Lock:
    cdef bint updating, guarded
    cdef readonly object postponed
    cdef dict duties
    cdef list warnings

    cpdef bint enter(self) except -1
    cpdef leave(self)
    cpdef afterwards(self, duty)

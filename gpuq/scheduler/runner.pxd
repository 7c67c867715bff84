cimport cython

@cython.final
cdef class ServiceThread:
    cdef public bint awake
    cdef readonly object thread
    cdef object _step, _wakeups
    cdef double _period
    cdef bint _stopping

    cpdef wake(self)
    cpdef ring(self)

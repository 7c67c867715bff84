cimport cython

@cython.final
cdef class _Slot:
    cdef public object commands, pool, queries, capacity

@cython.final
cdef class Submission:
    cdef readonly object tick, marks
    cdef _Slot slot

    cpdef _Slot leave(self)

cimport cython

@cython.final
cdef class Epoch:
    cdef public Py_ssize_t pending
    cdef public object marker
    cdef public Epoch next

    @cython.locals(epoch=Epoch, ended=Epoch)
    cpdef leave(self)

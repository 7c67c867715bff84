cimport cython

cdef dict _modules
cdef object _native_loop, _native_task
cdef class Loop

cdef class Waiter:
    cdef public Loop loop
    cdef public bint over
    cdef list others

    cpdef resume(self)

cdef class Loop:
    cdef public object native, inbox, finished
    cdef public bint expected

    cpdef task(self)
    cpdef soon(self, callback)
    cpdef deliver(self)
    @cython.locals(waiter=Waiter, count=Py_ssize_t, _=Py_ssize_t)
    cpdef drain(self)

cdef class AsyncioLoop(Loop):
    cdef object tasks

cdef class TrioLoop(Loop):
    pass

cdef Loop _recent

cpdef Loop running_loop()
cdef _trio_token(lowlevel)
@cython.locals(loop=Loop)
cdef Loop _adapter(native, kind)

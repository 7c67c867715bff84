cimport cython

cdef class Loop:
    cdef public object native, thread, inbox
    cdef public bint posted

    cpdef task(self)
    cpdef soon(self, callback)
    cpdef resume(self, waiter)
    cpdef deliver(self)

cdef class AsyncioLoop(Loop):
    cdef object context, tasks

cdef class TrioLoop(Loop):
    pass

cdef class Sleeper(Loop):
    pass

cdef Loop _recent

@cython.locals(loop=Loop)
cpdef Loop running_loop()

cimport cython
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.loops cimport Loop

@cython.final
cdef class Watch:
    cdef object engine
    cdef Loop loop
    cdef bint scheduled
    cdef double until

    cdef request(self)
    cdef _schedule(self)

@cython.final
cdef class Waits:
    cdef public object engine, lock, broken, woken, warnings, watches
    cdef set awaited
    cdef Loop last_woken
    cdef Watch recent

    @cython.locals(watch=Watch)
    cpdef watch(self, Loop loop)
    cpdef attend(self, Work job, Loop loop, waiter)
    @cython.locals(waiters=list, loop=Loop, heard=bint)
    cpdef bint settle(self, Work job, failure) except -1
    @cython.locals(loop=Loop)
    cpdef notify(self)
    @cython.locals(waiters=list, count=Py_ssize_t)
    cdef bint _add(self, Work job, Loop loop, waiter) except -1

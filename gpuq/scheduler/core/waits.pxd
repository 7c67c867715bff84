cimport cython
from gpuq.scheduler.core.job cimport Work
from gpuq.scheduler.core.loops cimport Loop, Waiter
from gpuq.scheduler.core.waiters cimport ThreadWaiter

cdef double _LOOK_SECONDS

@cython.final
cdef class Watch:
    cdef object engine
    cdef Loop loop
    cdef bint scheduled, wanted
    cdef double until

    cdef request(self)
    @cython.locals(loop=Loop)
    cpdef turn(self)
    cdef _schedule(self)

@cython.final
cdef class Waits:
    cdef public object engine, broken
    cdef object woken, warnings, watches
    cdef bint news
    cdef set awaited
    cdef Loop last_woken
    cdef Watch recent

    @cython.locals(watch=Watch)
    cpdef watch(self, Loop loop)
    cpdef attend(self, Work job, Waiter waiter)
    @cython.locals(waiter=Waiter, later=Waiter, heard=bint)
    cpdef bint settle(self, Work job, failure) except -1
    @cython.locals(loop=Loop)
    cpdef notify(self)
    cdef bint _add(self, Work job, Waiter waiter) except -1

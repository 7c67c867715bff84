cimport cython
from gpuq.scheduler.batcher cimport Batcher
from gpuq.scheduler.runner cimport ServiceThread

cdef double _SHORT_SECONDS, _SPIN_SECONDS

@cython.final
cdef class Progress:
    cdef object engine
    cdef list batchers
    cdef readonly dict pollers
    cdef readonly ServiceThread flusher
    cdef public bint attended
    cdef long long _flushed_id

    cpdef attend(self)
    @cython.locals(polling=bint, looked_after=bint, batcher=Batcher, poller=ServiceThread)
    cpdef hand_over(self)
    @cython.locals(batcher=Batcher)
    cpdef bint expects_soon(self) except -1
    @cython.locals(batcher=Batcher)
    cpdef bint spin(self, double now) except -1

cimport cython
from gpuq.scheduler.batcher cimport Batcher
from gpuq.scheduler.runner cimport Runner

cdef double _SHORT_SECONDS, _SPIN_SECONDS

@cython.final
cdef class Attention:
    cdef object engine
    cdef list batchers
    cdef readonly dict pollers
    cdef readonly Runner pacer
    cdef public bint attended
    cdef long long _paced_id

    cpdef attend(self)
    @cython.locals(looking=bint, looked_after=bint, batcher=Batcher, poller=Runner)
    cpdef hand_over(self)
    @cython.locals(batcher=Batcher)
    cpdef bint expects_soon(self) except -1
    @cython.locals(batcher=Batcher)
    cpdef bint spin(self, double now) except -1

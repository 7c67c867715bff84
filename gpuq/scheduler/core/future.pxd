cimport cython
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.loops cimport Loop, TrioLoop, running_loop
from gpuq.scheduler.core.waiters cimport TaskWaiter, TrioWaiter
from gpuq.scheduler.core.waits cimport Waits

cdef dict _modules

@cython.final
cdef class Future:
    cdef object __weakref__
    cdef readonly BaseJob _job
    cdef Waits _waits

@cython.locals(future=Future)
cpdef future_of(BaseJob job, Waits waits)

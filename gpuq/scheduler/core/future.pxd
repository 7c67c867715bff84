cimport cython
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.loops cimport Loop, TrioLoop, running_loop
from gpuq.scheduler.core.policy cimport Policy
from gpuq.scheduler.core.scopes cimport Deadlines
from gpuq.scheduler.core.waiters cimport TaskWaiter, TrioWaiter
from gpuq.scheduler.core.waits cimport Waits

cdef dict _modules
cdef Deadlines _deadlines
cdef double _NEVER

@cython.final
cdef class Future:
    cdef object __weakref__
    cdef readonly BaseJob _job
    cdef Waits _waits
    cdef tuple _bound

    cdef Policy _timed(self)
    @cython.locals(policy=Policy, seconds=double)
    cdef double _seconds_left(self) except -1

@cython.locals(future=Future)
cpdef future_of(BaseJob job, Waits waits)
@cython.locals(typed=Future)
cpdef until_deadline(future, Policy policy)

cimport cython
from gpuq.scheduler.core.loops cimport Loop, TrioLoop, Waiter

cdef double _NEVER

cdef class Sleeper(Waiter):
    cdef readonly double seconds

cdef class TaskWaiter(Sleeper):
    cdef public bint _asyncio_future_blocking
    cdef object _wake, _context, _cancellation, _timer

    cdef _end(self)

cdef class TrioWaiter(Sleeper):
    cdef readonly object event

cdef class ThreadWaiter(Waiter):
    cdef readonly object wakeups

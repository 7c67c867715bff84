from gpuq.scheduler.core.loops cimport Loop, Waiter

cdef class TaskWaiter(Waiter):
    cdef public bint _asyncio_future_blocking
    cdef object _wake, _context, _cancellation

cdef class TrioWaiter(Waiter):
    cdef readonly object event

cdef class ThreadWaiter(Waiter):
    cdef readonly object wakeups

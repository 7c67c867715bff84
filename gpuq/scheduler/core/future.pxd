from gpuq.scheduler.core.loops cimport Loop, TrioLoop, Waiter, running_loop
from gpuq.scheduler.core.waiters cimport TaskWaiter

cdef dict _modules

cdef class Outcome:
    cdef object __weakref__
    cdef public object engine, value, failure
    cdef public Waiter waiter
    cdef public bint settled, heard

    cdef init_outcome(self, engine)
    cpdef outcome(self)

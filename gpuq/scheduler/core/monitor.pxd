from gpuq.scheduler.core.estimates cimport Estimates
from gpuq.scheduler.core.fairness cimport FairQueue
from gpuq.scheduler.core.lock cimport Lock
from gpuq.scheduler.core.meter cimport Meter

cdef Lock _lock

cdef class Monitor:
    cdef object __weakref__
    cdef public object options, refusal, dropped, garbage
    cdef readonly FairQueue host, copies
    cdef readonly Estimates copy_estimates
    cdef public Meter meter
    cdef public Py_ssize_t live
    cdef public long long last_id, alignment, capacity, chosen, device_count
    cdef public bint broken, closed, told_of_nan

    cpdef check_open(self)
    cpdef bint poll(self, until) except -1
    cdef _change(self, step, argument)
    cpdef drop(self, thing)
    cpdef bint _poll(self, double until) except -1
    cdef _wake(self, bint surely)

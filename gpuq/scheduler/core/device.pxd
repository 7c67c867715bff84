cimport cython
from gpuq.memory.pool cimport Pool
from gpuq.scheduler.core.fairness cimport FairQueue
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.core.estimates cimport Estimates
from gpuq.scheduler.core.load cimport DeviceLoad
from gpuq.scheduler.core.monitor cimport Monitor
from gpuq.scheduler.core.epochs cimport Epoch

cdef class OpenDevice

@cython.final
cdef class DeviceState:
    cdef readonly Monitor monitor
    cdef object _opener
    cdef public object info, handle, limit, largest, alignment
    cdef public Py_ssize_t index
    cdef public OpenDevice opened
    cdef public Epoch epoch
    cdef public double queued, gpu_seconds
    cdef readonly list outcomes
    cdef readonly DeviceLoad load
    cdef public long long jobs, pending, batches, barriers
    cdef public long long bytes_uploaded, bytes_downloaded, bytes_moved

    @cython.locals(opened=OpenDevice)
    cpdef OpenDevice open(self)
    cpdef double backlog(self) noexcept
    cpdef count(self, Py_ssize_t outcome, tenant, double called_at=*)
    @cython.locals(spent=dict)
    cpdef spend(self, double seconds)

@cython.final
cdef class Direction:
    cdef readonly object queue
    cdef readonly FairQueue fair_queue, waiting
    cdef readonly Estimates estimates
    cdef readonly Pool pool
    cdef public long long limit
    cdef public bint growing

@cython.final
cdef class OpenDevice:
    cdef readonly Direction up, down, ahead
    cdef public DeviceState device
    cdef public DeviceMemory memory
    cdef public Estimates copy_estimates
    cdef public list fair_queues
    cdef readonly dict under_way
    cdef readonly bint validated
    cdef object _lose
    cdef public object logical, programs, kept, halt
    cdef public Py_ssize_t live, running
    cdef public long long limit, gate

cdef class Program:
    cdef object __weakref__
    cdef public OpenDevice opened
    cdef public object signature, pipeline, sets
    cdef public bytes header
    cdef public Estimates estimates

cimport cython
from gpuq.memory.storage cimport Place
from gpuq.scheduler.core.estimates cimport Estimates
from gpuq.scheduler.core.streams cimport Epoch

cdef class Port

@cython.final
cdef class DeviceState:
    cdef public object engine, info, handle, limit, largest
    cdef public Py_ssize_t index
    cdef public Port port
    cdef public Epoch epoch
    cdef public long long jobs, pending, batches, barriers
    cdef public long long bytes_uploaded, bytes_downloaded, bytes_moved

    @cython.locals(port=Port)
    cpdef Port open(self)

@cython.final
cdef class Port:
    cdef public DeviceState device
    cdef public Place place
    cdef public Estimates copy_estimates
    cdef public list rotas, starved
    cdef public object logical, placer, programs, kept, halt
    cdef public Py_ssize_t live, running
    cdef public long long limit, gate

cdef class Program:
    cdef object __weakref__
    cdef public Port port
    cdef public object signature, pipeline, build, sets
    cdef public bytes header
    cdef public Estimates estimates

cimport cython
from gpuq.memory.pool cimport Block, Pool
from gpuq.memory.ranges cimport Ranges
from gpuq.memory.staging cimport Staging

@cython.final
cdef class DeviceMemory:
    cdef public object device, imports, defer, lost
    cdef public Pool pool
    cdef public Staging staging
    cdef public set replicas, shared

@cython.final
cdef class Replica:
    cdef public object storage, array
    cdef public Ranges valid
    cdef public DeviceMemory memory
    cdef public Block block
    cdef public Py_ssize_t pins
    cdef public long long used
    cdef public bint fixed

cdef class Storage:
    cdef object __weakref__
    cdef readonly long long nbytes
    cdef public dict replicas
    cdef public Replica sole
    cdef public object spoiled, form

    cdef init_storage(self, long long nbytes)
    cpdef long long room(self, DeviceMemory memory) except -1
    @cython.locals(replica=Replica)
    cpdef Replica add(self, DeviceMemory memory, Block block)
    @cython.locals(memory=DeviceMemory)
    cpdef drop(self, Replica replica)
    cpdef clear(self)
    @cython.locals(alone=bint, memory=DeviceMemory, replica=Replica)
    cpdef review(self)

cimport cython
from gpuq.memory.ranges cimport Ranges
from gpuq.memory.storage cimport DeviceMemory, Replica, Storage

@cython.final
cdef class Part:
    cdef readonly Storage storage
    cdef public long long origin, end, lo, hi
    cdef readonly list absorbed

    cpdef Py_ssize_t room(self, DeviceMemory memory) except -1

@cython.final
cdef class Placement:
    cdef readonly DeviceMemory memory
    cdef readonly int thrift
    cdef readonly list kept, parts

    @cython.locals(memory=DeviceMemory, each=Replica, replica=Replica, part=Part, lacking=list, ranges=list, here=list, kept=dict)
    cpdef add(self, Storage storage, Ranges wanted)

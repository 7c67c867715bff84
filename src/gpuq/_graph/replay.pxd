cimport cython
from gpuq._graph.segments cimport Encoding, Reel, Segment
from gpuq._memory.storage cimport Place
from gpuq._scheduler.access cimport DataJob
from gpuq._scheduler.commands cimport Command
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.port cimport DeviceState

@cython.locals(jobs=list, job=DataJob)
cpdef Work new_replay(DeviceState home, label, list stages)

cdef class Lap(Command):
    cdef Segment segment
    cdef Encoding encoding
    cdef bytes packed

    cdef load(self, Reel reel, Segment segment)

cdef class Replay(Lap):
    cdef Reel reel
    cdef Py_ssize_t position
    cdef Lap lap
    cdef readonly list records

    @cython.locals(reel=Reel)
    cpdef enter(self)
    @cython.locals(reel=Reel, segment=Segment)
    cpdef bint admit(self) except -1
    @cython.locals(lap=Lap)
    cdef _send_ahead(self, Reel reel, Segment segment)

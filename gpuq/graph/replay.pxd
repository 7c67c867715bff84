cimport cython
from gpuq.graph.segments cimport Encoding, Reel, Segment
from gpuq.memory.storage cimport Place
from gpuq.scheduler.jobs.buffer_job cimport DataJob
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.core.job cimport Work
from gpuq.scheduler.core.device cimport DeviceState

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

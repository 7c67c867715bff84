cimport cython
from gpuq.data.buffer cimport Buffer
from gpuq.runtime.context cimport current
from gpuq.graph.graph cimport Graph
from gpuq.scheduler.core.hazards cimport Resource

@cython.final
cdef class _Key:
    cdef object _name
    cdef readonly list objects
    cdef int _depth
    cdef readonly tuple value

    cpdef tuple _all(self, kind, values)
    @cython.locals(buffer=Buffer)
    cpdef _of(self, value)

@cython.final
cdef class _Entry:
    cdef Graph graph
    cdef readonly long long used
    cdef list borrowed, watches

    @cython.locals(resource=Resource)
    cdef bint usable(self) except -1

@cython.final
cdef class Recordings:
    cdef object _function, _name
    cdef dict _entries
    cdef long long _calls, _misses
    cdef bint _warned

    @cython.locals(key=_Key, entry=_Entry)
    cpdef call(self, tuple args, dict keywords)

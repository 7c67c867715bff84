cimport cython
from gpuq.graph.graph cimport Graph
from gpuq.graph.keys cimport Key
from gpuq.graph.variables cimport Variable
from gpuq.runtime.context cimport current
from gpuq.scheduler.core.hazards cimport Resource
from gpuq.scheduler.jobs.operands cimport Span

@cython.final
cdef class _Entry:
    cdef Graph graph
    cdef public long long used
    cdef readonly list operands
    cdef list watches
    cdef set borrowed

    @cython.locals(resource=Resource)
    cdef bint usable(self) except -1
    @cython.locals(target=Span)
    cdef bint shares_with(self, Key key) except -1

@cython.final
cdef class Recordings:
    cdef object _function, _name, _arena, _evicted, _most_graphs
    cdef dict _entries
    cdef list _variables, _own
    cdef set _warned
    cdef long long _calls, _misses, _returned
    cdef bint _by_shape

    cpdef call(self, tuple args, dict keywords)
    @cython.locals(key=Key, entry=_Entry, fresh=bint, shared=bint)
    cpdef _find(self, tuple args, dict keywords, bint by_shape, bint runs)
    @cython.locals(variable=Variable, states=list)
    cpdef _place(self, Key key, list objects)

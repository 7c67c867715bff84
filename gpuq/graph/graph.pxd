cimport cython
from gpuq.runtime.context cimport Context, current
from gpuq.graph.replay cimport new_replay
from gpuq.scheduler.core.device cimport DeviceState, Port

@cython.final
cdef class Graph:
    cdef object __weakref__
    cdef object _name, _before, _absence, _lock
    cdef bint _played
    cdef public object _keep
    cdef readonly list _steps, _stages
    cdef list _ports
    cdef readonly DeviceState _home

    @cython.locals(port=Port)
    cpdef bint _lost(self) except -1

cimport cython
from gpuq.runtime.context cimport Context, current
from gpuq.graph.group_replay cimport new_replay
from gpuq.graph.scratch cimport Scratch
from gpuq.graph.temporaries cimport Arena
from gpuq.scheduler.core.device cimport DeviceState, OpenDevice

@cython.final
cdef class Graph:
    cdef object __weakref__
    cdef object _name, _before, _absence, _lock, _schedule
    cdef Scratch _scratch
    cdef public object _keep
    cdef readonly list _steps, _stages, _parameters
    cdef list _open_devices, _renewed
    cdef dict _made
    cdef Arena _arena
    cdef readonly DeviceState _home

    cdef list _check(self)
    @cython.locals(context=Context, home=DeviceState, parameters=list, renewed=list)
    cpdef _replay(self, list arguments)
    @cython.locals(opened=OpenDevice)
    cpdef bint _lost(self) except -1

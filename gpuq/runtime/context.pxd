cimport cython
from gpuq.scheduler.engine cimport Engine, engine_of
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.device cimport DeviceState

@cython.final
cdef class Context:
    cdef readonly Engine entered
    cdef readonly DeviceState active
    cdef readonly object scope, capture
    cdef public unsigned long collector

    cpdef submit(self, BaseJob job)
    @cython.locals(first=BaseJob)
    cpdef submit_all(self, list jobs)
    cpdef Engine engine(self)
    cpdef DeviceState choose_device(self, device, DeviceState home)

@cython.final
cdef class Default:
    cdef Engine engine
    cdef object lock

    @cython.locals(engine=Engine)
    cpdef Engine get(self)

cdef Default _default
cdef object _get

@cython.locals(context=Context)
cpdef Context current()

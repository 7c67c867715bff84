cimport cython
from gpuq.device.descriptors cimport SetPool, Sheet
from gpuq.memory.storage cimport Place
from gpuq.scheduler.jobs.buffer_job cimport DataJob
from gpuq.scheduler.jobs.commands cimport Dispatch, Launch
from gpuq.scheduler.core.job cimport Work
from gpuq.scheduler.jobs.operands cimport Operand, Span

@cython.final
cdef class Extras:
    cdef public Span grid
    cdef public list pointers, pictures, views

cdef class GeneralDispatch(Dispatch):
    cdef readonly Extras extras
    cdef Sheet sheet
    cdef bytes push

    cpdef extend(self, Extras extras)
    @cython.locals(place=Place)
    cpdef bint admit(self) except -1
    @cython.locals(launch=Launch, extras=Extras, operand=Operand)
    cpdef pack(self, Place place, list parts)
    @cython.locals(loader=Work)
    cdef bint _follow_loaders(self, Extras extras, Place place) except -1
    @cython.locals(sets=SetPool, operand=Operand, descriptors=list)
    cpdef resolve(self, Place place)
    cpdef dissolve(self, Place place)

cdef class Fix(DataJob):
    pass

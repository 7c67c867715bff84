cimport cython
from gpuq.memory.storage cimport Place
from gpuq.scheduler.jobs.buffer_job cimport DataJob
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.core.fairness cimport Rota
from gpuq.scheduler.jobs.operands cimport Access, Operand, Span, Staged
from gpuq.scheduler.core.device cimport Port, Program

cdef int _HIGH

cdef class Command(DataJob):
    cdef public list arrays
    cdef public Estimate estimate
    cdef public double charged
    cdef public bint transfers

    @cython.locals(rotas=list, position=Py_ssize_t)
    cpdef Rota rota(self, int priority)
    @cython.locals(staged=Staged)
    cpdef reserve(self)
    cpdef pack(self, Place place, list parts)
    @cython.locals(staged=Staged, ran=bint)
    cpdef release(self)

@cython.final
cdef class Launch:
    cdef readonly Program program
    cdef readonly Estimate estimate
    cdef bytes groups, push

cdef class Dispatch(Command):
    cdef readonly Launch launch
    cdef readonly list bound

    cpdef bind(self, Launch launch, list bound)
    @cython.locals(launch=Launch, operand=Operand)
    cpdef pack(self, Place place, list parts)

cdef class Copy(Command):
    cdef readonly Operand source, target
    cdef public object nbytes

    cpdef bind(self, Operand source, Operand target, nbytes)

cdef class Fill(Copy):
    cdef readonly object word

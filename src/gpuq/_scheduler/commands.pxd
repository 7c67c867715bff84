cimport cython
from gpuq._memory.storage cimport Place
from gpuq._scheduler.access cimport DataJob
from gpuq._scheduler.estimates cimport Estimate
from gpuq._scheduler.fairness cimport Rota
from gpuq._scheduler.operands cimport Access, Operand, Span, Staged
from gpuq._scheduler.port cimport Port, Program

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

cdef class Dispatch(Command):
    cdef public Program program
    cdef list bound
    cdef bytes groups, push
    cdef object size_class

    cpdef bind(self, Program program, list bound, bytes groups, bytes push, size_class)
    @cython.locals(program=Program)
    cpdef enter(self)
    @cython.locals(operand=Operand)
    cpdef pack(self, Place place, list parts)

cdef class Copy(Command):
    cdef Operand source, target
    cdef public object nbytes

    cpdef bind(self, Operand source, Operand target, nbytes)

cdef class Fill(Copy):
    cdef object word

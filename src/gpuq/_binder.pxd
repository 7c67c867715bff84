cimport cython
from gpuq._buffer cimport Buffer
from gpuq._memory.claims cimport Claim
from gpuq._plan cimport Parameter, Plan, Target
from gpuq._routes cimport inward, outward
from gpuq._scheduler.commands cimport Dispatch
from gpuq._scheduler.general cimport Extras
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.operands cimport Access, Operand, Span, Staged
from gpuq._shortcuts cimport direct, few

cdef object _ndarray

@cython.final
cdef class Binder:
    cdef Target target
    cdef object label
    cdef long long threads
    cdef readonly list bound, spans, accesses, arrays
    cdef readonly Extras extras
    cdef object detour, pictures, filtering, textures, neighbours

    @cython.locals(parameter=Parameter, given=bint, access=Access, nbytes=cython.longlong, operand=Operand)
    cpdef bind(self, Plan plan, tuple args, list unbound)
    cpdef Extras more(self)
    @cython.locals(first=Parameter)
    cdef Operand _shared_array(self, Plan plan, tuple args, Parameter parameter, long long nbytes)
    cpdef Work wrap(self, Dispatch job)
    cdef Operand _array(self, Parameter parameter, array, long long nbytes, bint writes)
    cdef Operand _buffer(self, Parameter parameter, Span span, long long nbytes)
    @cython.locals(other=Parameter, first=Parameter, others=list)
    cdef tuple _twins(self, Plan plan, tuple args, Parameter parameter)

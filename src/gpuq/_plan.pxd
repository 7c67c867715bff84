cimport cython
from gpuq._scheduler.estimates cimport magnitude
from gpuq._scheduler.operands cimport Access
from gpuq._scheduler.port cimport Port, Program

cdef object _MISSING, _pack_groups

@cython.final
cdef class Parameter:
    cdef readonly object signature, label
    cdef readonly Py_ssize_t position
    cdef readonly Access access
    cdef readonly bint uniform
    cdef dict sizes
    cdef tuple recent

    @cython.locals(recent=tuple)
    cpdef Py_ssize_t size(self, dtype, shape) except -1

@cython.final
cdef class Target:
    cdef readonly Port port
    cdef readonly Program program
    cdef readonly object name, local_size, most_groups, most_threads
    cdef readonly long long width, local_threads
    cdef long long storage_range, uniform_range, storage_mask, uniform_mask

    @cython.locals(count=cython.longlong)
    cpdef tuple grid(self, threads, groups)
    @cython.locals(limit=cython.longlong)
    cpdef check_range(self, Parameter parameter, long long nbytes)
    cpdef bint aligned(self, Parameter parameter, long long offset) noexcept

@cython.final
cdef class Plan:
    cdef readonly object signature, name, pack_scalars
    cdef readonly Py_ssize_t bindings, count
    cdef readonly list parameters
    cdef readonly tuple accesses
    cdef dict names, targets
    cdef Target recent

    @cython.locals(target=Target)
    cpdef Target target(self, Port port)
    @cython.locals(values=list, position=Py_ssize_t)
    cpdef tuple arrange(self, tuple args, dict named)
    cpdef bytes push(self, tuple values)
    @cython.locals(key=cython.longlong, bits=int)
    cpdef Py_ssize_t size_class(self, long long groups, tuple values) except -1

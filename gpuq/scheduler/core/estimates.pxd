cimport cython

cdef double _RAMP, _UNKNOWN_SECONDS, _LEAST_SECONDS

@cython.final
cdef class Estimate:
    cdef public double seconds, budget
    cdef long long batch

    cpdef bint is_unknown(self) noexcept
    cpdef learn(self, double seconds, long long batch)

@cython.final
cdef class Estimates:
    cdef public dict known

    @cython.locals(estimate=Estimate)
    cpdef Estimate of(self, size_class)
    cpdef Estimate of_copy(self, nbytes)

@cython.locals(bits=int)
cpdef int magnitude(unsigned long long count) noexcept

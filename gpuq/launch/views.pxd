cimport cython
from gpuq.data.buffer cimport Buffer
from gpuq.scheduler.jobs.operands cimport Span

@cython.locals(span=Span)
cpdef int layout_of(Buffer view) except -1
cpdef bint is_aligned(Buffer view) except -1
cpdef bint has_strided(tuple values) except -1

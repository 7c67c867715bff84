cimport cython
from gpuq._buffer cimport Buffer, new_span
from gpuq._memory.claims cimport Claim
from gpuq._scheduler.commands cimport Copy, Fill
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.operands cimport Span, Staged
from gpuq._scheduler.port cimport Port

@cython.locals(job=Copy)
cpdef Work inward(Port port, label, Claim claim, Span target)
@cython.locals(job=Copy)
cpdef Work outward(Port port, label, Span source, Claim claim)

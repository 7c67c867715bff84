cimport cython
from gpuq.data.buffer cimport Buffer, new_span
from gpuq.memory.borrows cimport Claim
from gpuq.scheduler.jobs.commands cimport Copy, Fill
from gpuq.scheduler.core.job cimport Work
from gpuq.scheduler.jobs.operands cimport Span, Staged
from gpuq.scheduler.core.device cimport Port

@cython.locals(job=Copy)
cpdef Work inward(Port port, label, Claim claim, Span target)
@cython.locals(job=Copy)
cpdef Work outward(Port port, label, Span source, Claim claim)

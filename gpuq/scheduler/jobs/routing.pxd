cimport cython
from gpuq.data.buffer cimport Buffer, new_span
from gpuq.memory.borrows cimport ArrayBorrow
from gpuq.scheduler.jobs.commands cimport CopyJob, FillJob
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.jobs.operands cimport Span, Staged
from gpuq.scheduler.core.device cimport OpenDevice

@cython.locals(job=CopyJob)
cpdef BaseJob upload_job(OpenDevice opened, label, ArrayBorrow borrow, Span target)
@cython.locals(job=CopyJob)
cpdef BaseJob download_job(OpenDevice opened, label, Span source, ArrayBorrow borrow)

from gpuq.memory.borrows cimport ArrayBorrow
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.core.device cimport OpenDevice
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.jobs.commands cimport CopyJob, FillJob
from gpuq.scheduler.jobs.operands cimport Span, Staged
from gpuq.scheduler.jobs.transfer cimport TransferJob, outsize

cdef Py_ssize_t _SMALL_BYTES, _BRIEF_BYTES

cpdef BaseJob upload_job(OpenDevice opened, label, ArrayBorrow borrow, Span target)
cpdef BaseJob download_job(OpenDevice opened, label, Span source, ArrayBorrow borrow)
cpdef BaseJob copy_job(OpenDevice opened, label, Span source, Span target)
cpdef BaseJob fill_job(OpenDevice opened, bytes pattern, Span target)
cdef long long _room(Span span, DeviceMemory memory) except -1

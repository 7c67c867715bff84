from gpuq.data.buffer cimport Buffer, allocate
from gpuq.data.checks cimport check_array, to_array, to_layout
from gpuq.memory.borrows cimport ArrayBorrow
from gpuq.memory.raw cimport native
from gpuq.runtime.context cimport Context, current
from gpuq.scheduler.jobs.routing cimport upload_job, download_job, fill_job

cdef object _ndarray

cdef Buffer _cleared(Buffer buffer)
cdef _new_array(Buffer like)
cdef Buffer _data(label, value)
cdef _match(call, what, source, out)

from gpuq.data.buffer cimport Buffer, allocate
from gpuq.runtime.context cimport Context, current
from gpuq.memory.borrows cimport ArrayBorrow
from gpuq.scheduler.jobs.routing cimport upload_job, download_job

cdef _new_array(Buffer like)
cdef Buffer _data(label, value)

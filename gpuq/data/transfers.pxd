cimport cython
from gpuq.data.buffer cimport Buffer, allocate
from gpuq.runtime.context cimport Context, current
from gpuq.memory.borrows cimport ArrayBorrow
from gpuq.scheduler.jobs.routing cimport upload_job, download_job
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.device cimport DeviceState

cdef _new_array(Buffer like)
cdef Buffer _data(label, value)
cdef DeviceState _home(label, buffer)

cimport cython
from gpuq.data.buffer cimport Buffer, allocate
from gpuq.runtime.context cimport Context, current
from gpuq.memory.borrows cimport Claim
from gpuq.scheduler.jobs.routing cimport inward, outward
from gpuq.scheduler.core.job cimport Work
from gpuq.scheduler.core.device cimport DeviceState

cdef _start(Work job, Context context)
cdef _new_array(Buffer like)
cdef Buffer _data(label, value)
cdef DeviceState _home(label, buffer)

cimport cython
from gpuq._buffer cimport Buffer, allocate
from gpuq._context cimport Context, current
from gpuq._memory.claims cimport Claim
from gpuq._routes cimport inward, outward
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.port cimport DeviceState

cdef _start(Work job, Context context)
cdef _new_array(Buffer like)
cdef Buffer _data(label, value)
cdef DeviceState _home(label, buffer)

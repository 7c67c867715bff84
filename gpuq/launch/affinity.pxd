cimport cython
from gpuq.runtime.context cimport Context
from gpuq.scheduler.core.device cimport DeviceState
from gpuq.scheduler.jobs.operands cimport Access

@cython.locals(chosen=DeviceState)
cpdef DeviceState choose_device(Context context, device, list uses)
@cython.locals(rank=int, best_rank=int, access=Access)
cpdef DeviceState preferred_home(list uses)

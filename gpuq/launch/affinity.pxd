cimport cython
from gpuq.data.buffer cimport Buffer
from gpuq.runtime.context cimport Context
from gpuq.launch.plan cimport Parameter, Plan
from gpuq.scheduler.jobs.operands cimport Access, Span
from gpuq.scheduler.core.device cimport DeviceState

cdef object _ndarray

@cython.locals(
    home=DeviceState, state=DeviceState, rank=int, use=int, alike=bint, parameter=Parameter,
    buffer=Buffer, access=Access, span=Span,
)
cpdef DeviceState choose_device(Context context, Plan plan, tuple args, device, list unbound)
cpdef Buffer buffer_in(value)
@cython.locals(parameter=Parameter, buffer=Buffer)
cdef _check_homes(Plan plan, tuple args, list unbound, DeviceState state)
cpdef check_home(label, DeviceState home, DeviceState state)

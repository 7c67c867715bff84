cimport cython
from gpuq._binder cimport Binder
from gpuq._buffer cimport Buffer
from gpuq._context cimport Context, current
from gpuq._homes cimport choose_device
from gpuq._plan cimport Call, Plan, Target
from gpuq._scheduler.commands cimport Dispatch
from gpuq._scheduler.general cimport Extras, GeneralDispatch
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.port cimport DeviceState
from gpuq._shortcuts cimport bind_in_place, stage_all, volume

cdef object _Kernel, _NONE
cdef list _NO_SPANS

@cython.locals(
    state=DeviceState, target=Target, call=Call, binder=Binder, uses=list, spans=list, arrays=list,
    job=Dispatch,
)
cdef Work _job(Context context, Plan plan, tuple args, dict named, threads, groups, device, name, list listed)
@cython.locals(plain=Dispatch, general=GeneralDispatch)
cdef Dispatch _command(Target target, label, Call call, list bound, list spans, tuple accesses, list arrays, Extras extras)
cdef Plan _plan_of(kernel)

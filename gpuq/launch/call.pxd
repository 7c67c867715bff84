cimport cython
from gpuq.launch.binder cimport Binder
from gpuq.data.buffer cimport Buffer
from gpuq.runtime.context cimport Context, current
from gpuq.launch.affinity cimport choose_device
from gpuq.launch.plan cimport CachedLaunch, Plan, DevicePlan
from gpuq.scheduler.jobs.commands cimport DispatchJob
from gpuq.scheduler.jobs.dispatch cimport Extras, GeneralDispatchJob
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.device cimport DeviceState
from gpuq.launch.fastpath cimport bind_in_place, stage_all, volume

cdef object _Kernel, _NONE
cdef list _NO_SPANS

@cython.locals(
    state=DeviceState, target=DevicePlan, call=CachedLaunch, binder=Binder, uses=list, spans=list, arrays=list,
    job=DispatchJob,
)
cdef BaseJob _job(Context context, Plan plan, tuple args, dict named, threads, groups, device, name, list listed)
@cython.locals(plain=DispatchJob, general=GeneralDispatchJob)
cdef DispatchJob _command(DevicePlan target, label, CachedLaunch call, list bound, list spans, tuple accesses, list arrays, Extras extras)
cdef Plan _plan_of(kernel)

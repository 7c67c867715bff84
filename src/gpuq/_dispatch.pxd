cimport cython
from gpuq._binder cimport Binder, stage_all
from gpuq._buffer cimport Buffer
from gpuq._context cimport Context, current
from gpuq._plan cimport Call, Parameter, Plan, Target
from gpuq._scheduler.commands cimport Dispatch
from gpuq._scheduler.general cimport Extras, GeneralDispatch
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.operands cimport Access, Span
from gpuq._scheduler.port cimport DeviceState, Port

cdef object _ndarray, _Kernel, _NONE
cdef list _NO_SPANS

@cython.locals(
    state=DeviceState, port=Port, target=Target, call=Call,
    binder=Binder, spans=list, bound=list, arrays=list, accesses=tuple, extras=Extras,
    general=GeneralDispatch, job=Dispatch,
)
cdef Work _job(Context context, Plan plan, tuple args, dict named, threads, groups, device, name, list extra)
@cython.locals(context=Context, job=Work)
cdef Work _dispatch(Plan plan, tuple args, dict named, threads, groups, device, name, list after, list extra)
cdef Plan _plan_of(kernel)
@cython.locals(
    home=DeviceState, state=DeviceState, rank=int, use=int, alike=bint, parameter=Parameter,
    buffer=Buffer, access=Access, span=Span,
)
cdef DeviceState _choose_device(Context context, Plan plan, tuple args, device, list extra)
cdef Buffer _buffer_in(value)
@cython.locals(parameter=Parameter, buffer=Buffer)
cdef _check_homes(Plan plan, tuple args, list extra, DeviceState state)
cpdef check_home(label, DeviceState home, DeviceState state)
@cython.locals(spans=list, parameter=Parameter, buffer=Buffer, span=Span, nbytes=cython.longlong)
cdef list _bind_in_place(Plan plan, Target target, tuple args)
@cython.locals(nbytes=Py_ssize_t, position=Py_ssize_t, buffer=Buffer)
cdef Py_ssize_t _volume(Plan plan, tuple args) except -1

cimport cython
from gpuq.data.buffer cimport Buffer, borrowed
from gpuq.launch.plan cimport DevicePlan, Plan
from gpuq.scheduler.core.device cimport OpenDevice
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.jobs.dispatch cimport Launch
from gpuq.scheduler.jobs.operands cimport Span

@cython.final
cdef class LinkedStep:
    cdef object step, label, threads
    cdef OpenDevice opened
    cdef Launch launch
    cdef Plan plan
    cdef DevicePlan device_plan
    cdef tuple outputs, args, accesses
    cdef list spans, slots
    cdef long long volume
    cdef bint takes_numbers
    cdef readonly bint moves

    @cython.locals(
        launch=Launch, spans=list, position=Py_ssize_t, slot=Py_ssize_t, span=Span, buffer=Buffer,
        args=tuple,
    )
    cpdef BaseJob job(self, list buffers, dict targets, tuple scalars, tuple numbers)

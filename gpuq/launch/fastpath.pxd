cimport cython
from gpuq.data.buffer cimport Buffer
from gpuq.launch.affinity cimport buffer_in
from gpuq.memory.borrows cimport ArrayBorrow
from gpuq.launch.plan cimport Parameter, Plan, DevicePlan
from gpuq.scheduler.jobs.operands cimport Span, Staged

cdef long long _DIRECT_BYTES, _DIRECT_THREADS
cdef Py_ssize_t _FEW_BINDINGS
cdef object _ndarray

cpdef bint direct(long long nbytes, long long threads) noexcept
cpdef bint few(Plan plan) noexcept
@cython.locals(nbytes=Py_ssize_t, position=Py_ssize_t, buffer=Buffer)
cpdef Py_ssize_t volume(Plan plan, tuple args) except -1
@cython.locals(spans=list, parameter=Parameter, buffer=Buffer, span=Span, nbytes=cython.longlong)
cpdef list bind_in_place(Plan plan, DevicePlan target, tuple args)
@cython.locals(arrays=list, parameter=Parameter, position=Py_ssize_t, nbytes=cython.longlong)
cpdef list stage_all(Plan plan, DevicePlan target, tuple args, long long threads)

cimport cython
from gpuq.scheduler.progress cimport Attention
from gpuq.scheduler.batch cimport Batch
from gpuq.scheduler.batcher cimport Batcher
from gpuq.scheduler.core.fairness cimport Lane, Rota
from gpuq.scheduler.core.job cimport Work
from gpuq.scheduler.core.loops cimport Loop, running_loop
from gpuq.scheduler.core.device cimport DeviceState, Port
from gpuq.scheduler.core.streams cimport Streams, StreamState
from gpuq.scheduler.tracer cimport Tracer
from gpuq.scheduler.core.waits cimport Waits

cdef object _acquire, _release
cdef int _NORMAL

@cython.final
cdef class Engine:
    cdef object __weakref__
    cdef public object options, lock, refusal, dropped, garbage, failures, chores, fleet
    cdef readonly Attention attention
    cdef public Py_ssize_t most_jobs, live, fresh
    cdef public long long last_id
    cdef public bint migrate, inside
    cdef public Rota host
    cdef public list batchers, ports, devices
    cdef public Streams streams
    cdef public object journal
    cdef public Tracer tracer
    cdef public Waits waits

    @cython.locals(loop=Loop, stream=StreamState)
    cpdef enqueue(self, Work job, scope)
    cdef _enqueue(self, Work job, StreamState stream, scope, bint in_loop)
    @cython.locals(priority=int, rota=Rota, device=DeviceState, producer=Work)
    cpdef enter(self, Work job, StreamState stream, scope)
    cpdef register(self, Work job)
    cdef _reserve(self, Work job)
    cpdef bint look(self, until) except -1
    cdef _change(self, step, argument)
    @cython.locals(attention=Attention, live=Py_ssize_t, again=bint, now=double)
    cpdef bint _look(self, double until) except -1
    @cython.locals(batcher=Batcher, done=list, batch=Batch, job=Work, progress=bint, port=Port)
    cdef _advance(self)
    @cython.locals(lane=Lane, job=Work)
    cdef _run_host_jobs(self)
    cpdef retire(self, Work job)
    @cython.locals(stream=StreamState)
    cdef _uncount(self, Work job)
    cpdef drop(self, thing)

cimport cython
from gpuq.scheduler.progress cimport Progress
from gpuq.scheduler.batch cimport Batch
from gpuq.scheduler.batcher cimport Batcher
from gpuq.scheduler.core.fairness cimport Flow, FairQueue
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.core.loops cimport Loop, running_loop
from gpuq.scheduler.core.device cimport DeviceState, OpenDevice
from gpuq.scheduler.core.streams cimport Streams, StreamState
from gpuq.scheduler.tracer cimport Tracer
from gpuq.scheduler.core.waits cimport Waits

cdef object _acquire, _release
cdef int _NORMAL

@cython.final
cdef class Engine:
    cdef object __weakref__
    cdef public object options, lock, refusal, dropped, garbage, failures, workers, manager
    cdef readonly Progress progress
    cdef public Py_ssize_t most_jobs, live, fresh
    cdef public long long last_id
    cdef public bint migrate, inside
    cdef public FairQueue host
    cdef public list batchers, open_devices, devices
    cdef public Streams streams
    cdef public object log_writer
    cdef public Tracer tracer
    cdef public Waits waits

    @cython.locals(loop=Loop, stream=StreamState)
    cpdef enqueue(self, BaseJob job, scope)
    cdef _enqueue(self, BaseJob job, StreamState stream, scope, bint in_loop)
    @cython.locals(priority=int, fair_queue=FairQueue, device=DeviceState, producer=BaseJob)
    cpdef enter(self, BaseJob job, StreamState stream, scope)
    cpdef register(self, BaseJob job)
    cdef _reserve(self, BaseJob job)
    cpdef bint poll(self, until) except -1
    cdef _change(self, step, argument)
    @cython.locals(progress=Progress, live=Py_ssize_t, again=bint, now=double)
    cpdef bint _poll(self, double until) except -1
    @cython.locals(batcher=Batcher, done=list, batch=Batch, job=BaseJob, progress=bint, opened=OpenDevice)
    cdef _advance(self)
    @cython.locals(flow=Flow, job=BaseJob)
    cdef _run_host_jobs(self)
    cpdef retire(self, BaseJob job)
    @cython.locals(stream=StreamState)
    cdef _uncount(self, BaseJob job)
    cpdef drop(self, thing)

cimport cython
from gpuq._scheduler.commands cimport Command
from gpuq._scheduler.fairness cimport Lane, Rota
from gpuq._scheduler.job cimport Work
from gpuq._scheduler.port cimport Port
from gpuq._scheduler.tracer cimport QueueClock, Tracer

cdef double _BATCH_SECONDS, _LEAST_WINDOW, _WIDEST_WINDOW
cdef double _UNTIMED_SECONDS, _DOUBT_SECONDS, _BELIEF_SECONDS
cdef Py_ssize_t _MOST_IN_FLIGHT

@cython.final
cdef class Batch:
    cdef public long long id
    cdef public unsigned long long tick
    cdef public Py_ssize_t marks
    cdef public list jobs
    cdef public double budget, charged, sent_at
    cdef public bint transfers, reported
    cdef public object submission

@cython.final
cdef class Batcher:
    cdef public Port port
    cdef public object queue
    cdef public Rota rota
    cdef str name
    cdef Tracer tracer
    cdef QueueClock clock
    cdef public list flight
    cdef public double budget, window, freed_at
    cdef public unsigned long long tick
    cdef long long level, serial
    cdef public Py_ssize_t most_jobs, most_batches
    cdef bint unified, timed, doubt

    cpdef bint backlog(self)
    @cython.locals(progress=bint, batch=Batch)
    cpdef bint send(self) except -1
    @cython.locals(completed=cython.ulonglong, count=Py_ssize_t, batch=Batch, done=list)
    cpdef list collect(self)
    @cython.locals(oldest=Batch)
    cpdef bint finished(self) except -1
    cdef unsigned long long _completed(self) except? 0
    @cython.locals(batch=Batch, top=cython.longlong, lane=Lane, job=Command)
    cdef Batch _gather(self)
    cdef _submit(self, Batch batch)
    @cython.locals(job=Command)
    cdef _note_sending(self, Batch batch)
    @cython.locals(job=Command, each=Work)
    cdef _note_running(self, Batch batch, marks, double began, double now)
    @cython.locals(level=cython.longlong, job=Command, parts=list, shown=bint)
    cdef bytes _pack(self, Batch batch)
    @cython.locals(now=double, seconds=double, ratio=double, job=Command, lane=Lane)
    cdef _measure(self, Batch batch)
    @cython.locals(job=Command)
    cdef _fail(self, Batch batch, error)

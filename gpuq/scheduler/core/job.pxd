cimport cython
from gpuq.log.record cimport Record
from gpuq.scheduler.core.fairness cimport Lane, Rota
from gpuq.scheduler.core.future cimport Outcome
from gpuq.scheduler.core.device cimport DeviceState, Port
from gpuq.scheduler.core.streams cimport Epoch, StreamState

cdef class Work(Outcome):
    cdef public object label, scope, error
    cdef public DeviceState state
    cdef public Port port
    cdef public Record record
    cdef public StreamState stream
    cdef public Lane lane
    cdef public Work group, follower, producer
    cdef public Epoch device_epoch, stream_epoch
    cdef public list followers, producers, after
    cdef public long long id, level
    cdef public Py_ssize_t waiting, staged
    cdef public bint counted, internal, sent, retired

    cdef init_work(self, DeviceState state, label)
    cpdef Rota rota(self, int priority)
    cpdef reserve(self)
    cpdef enter(self)
    cpdef bint admit(self) except -1
    cpdef bint start(self) except -1
    cpdef release(self)
    cpdef leave(self)
    cpdef fail(self, error)
    cpdef follow(self, Work producer)
    cdef precede(self, Work follower)
    @cython.locals(latest=Work, earlier=list, follower=Work)
    cpdef release_followers(self)
    cdef _release(self, Work follower)
    cpdef depend(self, Work producer)
    @cython.locals(producer=Work)
    cpdef inherit(self)
    @cython.locals(mine=Lane, theirs=Lane)
    cdef bint shares_queue(self, Work other) noexcept
    cpdef unblock(self)
    cpdef bint take_turn(self) except -1
    @cython.locals(job=Work, stack=list)
    cpdef promote(self, int priority)

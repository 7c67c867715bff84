cimport cython
from gpuq.log.record cimport Call, Record
from gpuq.scheduler.core.fairness cimport Flow, FairQueue
from gpuq.scheduler.core.epochs cimport Epoch
from gpuq.scheduler.core.device cimport DeviceState, OpenDevice
from gpuq.scheduler.core.load cimport Ticket
from gpuq.scheduler.core.policy cimport Policy
from gpuq.scheduler.core.streams cimport StreamState

cdef class BaseJob:
    cdef object __weakref__
    cdef public object owner, label, scope, error, value, failure
    cdef public DeviceState device
    cdef public OpenDevice opened
    cdef public Call call
    cdef public Record record
    cdef public StreamState stream
    cdef public Flow flow
    cdef public Policy policy
    cdef public Ticket ticket
    cdef public double estimated, spent, called_at
    cdef public BaseJob group, follower, producer
    cdef public Epoch device_epoch, stream_epoch
    cdef public list followers, producers, after
    cdef public long long id, level, logged_as
    cdef public Py_ssize_t waiting, staged
    cdef public bint counted, internal, sent, retired, settled, heard

    cdef init_job(self, DeviceState device, label)
    cpdef FairQueue fair_queue(self, int priority)
    cpdef double duration(self) except -1
    cdef Flow flow_in(self, FairQueue fair_queue, int priority)
    cpdef check(self)
    cpdef reserve(self)
    cpdef enter(self)
    cpdef bint admit(self) except -1
    cpdef bint start(self) except -1
    cpdef release(self)
    cpdef leave(self)
    cpdef fail(self, error)
    cpdef bint done(self) except -1
    cpdef follow(self, BaseJob producer)
    cdef precede(self, BaseJob follower)
    @cython.locals(latest=BaseJob, earlier=list, follower=BaseJob)
    cpdef release_followers(self)
    cdef _release(self, BaseJob follower)
    cpdef depend(self, BaseJob producer)
    @cython.locals(producer=BaseJob)
    cpdef inherit(self)
    @cython.locals(mine=Flow, theirs=Flow)
    cdef bint shares_queue(self, BaseJob other) noexcept
    cpdef unblock(self)
    @cython.locals(goes=bint)
    cpdef bint take_turn(self) except -1
    @cython.locals(job=BaseJob, stack=list)
    cpdef promote(self, int priority)

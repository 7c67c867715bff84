cimport cython

cdef class FairQueue

@cython.final
cdef class Flow:
    cdef public FairQueue fair_queue, members, peers
    cdef public Flow sibling, parent, fallback
    cdef public int priority
    cdef public double weight, served, rank, deadline, expires
    cdef long long serial
    cdef public list jobs
    cdef public object slicing
    cdef public Py_ssize_t head
    cdef public bint listed

    cdef bint precedes(self, Flow other) noexcept
    cdef double due(self) noexcept
    cpdef push(self, job)
    @cython.locals(flow=Flow)
    cdef enlist(self)
    cpdef first(self)
    cpdef pop(self)
    @cython.locals(flow=Flow)
    cpdef charge(self, double seconds)
    @cython.locals(flow=Flow)
    cpdef correct(self, double seconds)
    cpdef reweigh(self, double weight)

@cython.locals(flow=Flow)
cpdef Flow parent_flow(FairQueue fair_queue, int priority, Flow parent)
cpdef Flow find_flow(Flow flow, FairQueue fair_queue, int priority)

@cython.final
cdef class FairQueue:
    cdef public bint ordered
    cdef public list heap
    cdef public Flow current
    cdef public double clock, weight, in_flight
    cdef long long serial

    cpdef admit(self, Flow flow)
    @cython.locals(flow=Flow, member=Flow)
    cpdef Flow turn(self)
    @cython.locals(flow=Flow)
    cpdef end_turn(self)
    cdef _unlist(self, Flow flow)
    cdef _demote(self, Flow flow)
    cdef _queue(self, Flow flow)
    @cython.locals(
        heap=list, first=Flow, last=Flow, flow=Flow, other=Flow, hole=Py_ssize_t, child=Py_ssize_t
    )
    cdef Flow _pop(self)
    @cython.locals(parent=Flow)
    cdef _rise(self, Flow flow, Py_ssize_t hole)

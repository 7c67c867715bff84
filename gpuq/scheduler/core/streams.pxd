cimport cython
from gpuq.scheduler.core.fairness cimport Lane, Rota
from gpuq.scheduler.core.loops cimport Loop

@cython.final
cdef class Epoch:
    cdef public Py_ssize_t pending
    cdef public object marker
    cdef public Epoch next

    @cython.locals(epoch=Epoch, ended=Epoch)
    cpdef leave(self)

@cython.final
cdef class Bound:
    cdef readonly Py_ssize_t jobs, staged
    cdef public bint met

@cython.final
cdef class StreamState:
    cdef readonly Bound bound
    cdef public long long id
    cdef public object owner, device, handle
    cdef public Py_ssize_t pending, staged
    cdef public Epoch epoch
    cdef public list blocked
    cdef Lane lanes
    cdef StreamState sibling

    cpdef bint full(self) noexcept
    cpdef Epoch count(self, Py_ssize_t staged)
    cpdef uncount(self, Py_ssize_t staged)
    @cython.locals(lane=Lane)
    cpdef Lane lane(self, Rota rota, int priority)

@cython.final
cdef class Streams:
    cdef public object ids
    cdef Bound bound
    cdef public dict owners
    cdef StreamState recent

    @cython.locals(stream=StreamState)
    cpdef StreamState current(self, Loop loop, device)
    @cython.locals(first=StreamState, stream=StreamState)
    cdef StreamState _find(self, owner, device)

cpdef caller(Loop loop)

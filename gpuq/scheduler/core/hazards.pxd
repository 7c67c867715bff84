cimport cython
from gpuq.memory.storage cimport Place, Storage
from gpuq.scheduler.core.job cimport Work
from gpuq.scheduler.core.device cimport DeviceState

cdef Py_ssize_t _MOST_SEGMENTS, _MOST_READERS

@cython.final
cdef class Crowd:
    cdef list readers
    cdef Crowd older
    cdef bint replaced

    @cython.locals(crowd=Crowd, older=Crowd, reader=Work)
    cdef precede(self, Work job)
    @cython.locals(crowd=Crowd)
    cdef Crowd unfinished(self)

@cython.final
cdef class Segment:
    cdef public Crowd crowd
    cdef public Work writer
    cdef public list readers
    cdef Py_ssize_t sweep_at

    cdef read(self, Work job)
    @cython.locals(reader=Work)
    cdef write(self, Work job)
    @cython.locals(reader=Work)
    cdef sweep(self)

cdef class Resource(Storage):
    cdef public DeviceState home, latest
    cdef public object scope
    cdef public Place lender, anchor
    cdef public long long version
    cdef public list edges, segments, moves
    cdef public Py_ssize_t users, keepers
    cdef Py_ssize_t sweep_at
    cdef long long author
    cdef public bint freed, orphaned, private

    @cython.locals(first=Py_ssize_t, last=Py_ssize_t, position=Py_ssize_t, segment=Segment)
    cpdef order(self, Work job, long long lo, long long hi, bint writes)
    @cython.locals(segment=Segment)
    cpdef leave(self)
    cpdef free(self)
    @cython.locals(position=Py_ssize_t, segment=Segment, half=Segment)
    cdef Py_ssize_t _split(self, at) except -1
    @cython.locals(segment=Segment)
    cdef _sweep(self)

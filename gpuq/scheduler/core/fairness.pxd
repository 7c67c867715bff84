cimport cython

cdef class Rota

@cython.final
cdef class Lane:
    cdef public Rota rota
    cdef public Lane sibling
    cdef public int priority
    cdef public double weight, served, rank
    cdef long long serial
    cdef public list jobs
    cdef public Py_ssize_t head
    cdef public bint listed

    cdef bint precedes(self, Lane other) noexcept
    cdef double due(self) noexcept
    cpdef push(self, job)
    cpdef first(self)
    cpdef pop(self)
    cpdef charge(self, double seconds)

@cython.final
cdef class Rota:
    cdef public bint ordered
    cdef public list heap
    cdef public Lane current
    cdef public double clock, weight
    cdef long long serial

    cpdef admit(self, Lane lane)
    @cython.locals(lane=Lane)
    cpdef Lane turn(self)
    @cython.locals(lane=Lane)
    cpdef end_turn(self)
    cpdef charge(self, Lane lane, double seconds)
    cdef _queue(self, Lane lane)
    @cython.locals(
        heap=list, first=Lane, last=Lane, lane=Lane, other=Lane, hole=Py_ssize_t, child=Py_ssize_t
    )
    cdef Lane _pop(self)
    @cython.locals(parent=Lane)
    cdef _rise(self, Lane lane, Py_ssize_t hole)

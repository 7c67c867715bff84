cimport cython
from gpuq.scheduler.core.device cimport OpenDevice
from gpuq.scheduler.jobs.commands cimport Command

@cython.final
cdef class _Held:
    cdef readonly OpenDevice opened
    cdef readonly list jobs, reporting
    cdef readonly dict kept
    cdef readonly object pool

    @cython.locals(parts=list, position=Py_ssize_t, count=Py_ssize_t, job=Command)
    cdef bytes pack(self, list models, list barriers, bint stamped)
    cdef Command ready(self, Command model)

@cython.final
cdef class Encoding:
    cdef _Held _held
    cdef list whereabouts, reporting
    cdef object pool
    cdef bytes _packed
    cdef bint stamped, exclusive, _worth_keeping
    cdef long long proof, _uses

    cdef bint is_kept(self) except -1
    @cython.locals(kept=dict)
    cpdef bytes packed(self, queue)

@cython.final
cdef class Encodings:
    cdef bint stamped
    cdef Encoding latest
    cdef list idle

    @cython.locals(latest=Encoding)
    cdef Encoding take(self, list whereabouts)
    @cython.locals(old=Encoding, wasted=bint)
    cdef Encoding make(self, OpenDevice opened, list jobs, list barriers, list whereabouts)
    cdef give_back(self, Encoding encoding)

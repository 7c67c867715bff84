cimport cython

@cython.final
cdef class Call:
    cdef public long long job, stream, steps
    cdef public object priority, tenant, label, context, trace, replay
    cdef public double chance
    cdef public bint measured, by_steps

@cython.final
cdef class Hazard:
    cdef readonly object job, replay
    cdef readonly long long lo, hi
    cdef readonly bint wrote

@cython.final
cdef class Record:
    cdef public str kind, queue
    cdef public object name  # `str` here would refuse a subclass, such as a StrEnum
    cdef public object nbytes, steps, replay, fault
    cdef public long long job, device, batch
    cdef public Py_ssize_t mark
    cdef public bint inner
    cdef public list after, ahead, named, parts
    cdef public dict hazards
    cdef public double queued_at, charged_to
    cdef public double submitted_at, started_at, ended_at, done_at, gpu
    cdef public double dependency, turn, pipeline, memory

    cpdef follows(self, job, Record record)
    cpdef conflicts(self, Record other, long long serial, long long lo, long long hi, bint wrote)
    cpdef double lapse(self, double now) noexcept
    cpdef waited_for(self, str kind, double now)
    cpdef waited_like(self, Record other)
    cpdef ran(self, double started_at, double ended_at)
    cpdef ran_like(self, Record other)
    @cython.locals(turn_at=double)
    cpdef close(self, double now, fault)
    cpdef add_part(self, Record part)
    @cython.locals(part=Record, each=Record, first=Record, queued_at=double)
    cpdef sum_up(self, list parts)
    @cython.locals(record=Record, ended_at=double, behind=double)
    cdef double _stop_waiting(self, double now) except? -1

cimport cython

@cython.final
cdef class Record:
    cdef public str kind, event, priority, queue, error, cause
    cdef public object name  # `str` here would refuse a subclass, such as a StrEnum
    cdef public object context, nbytes
    cdef public long long job, device, stream, batch
    cdef public list after, ahead
    cdef public double queued_at, charged_to
    cdef public double submitted_at, started_at, ended_at, done_at, gpu
    cdef public double dependency, turn, pipeline, memory

    cpdef follows(self, job, Record record)
    cpdef double lapse(self, double now) noexcept
    cpdef waited_for(self, str kind, double now)
    @cython.locals(record=Record, behind=double)
    cpdef ran(self, double started_at, double ended_at)
    cpdef add_part(self, Record part)
    cpdef str head(self, run, double epoch)

@cython.locals(micros=cython.longlong)
cdef str _moment(double reading, double epoch)
@cython.locals(nanos=cython.longlong)
cdef str _micros(double seconds)

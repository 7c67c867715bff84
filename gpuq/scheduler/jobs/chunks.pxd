cimport cython
from gpuq.log.record cimport Record
from gpuq.memory.storage cimport DeviceMemory, Replica
from gpuq.scheduler.core.device cimport Direction, OpenDevice
from gpuq.scheduler.core.fairness cimport FairQueue, Flow
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.jobs.commands cimport Command, compute_queue
from gpuq.scheduler.jobs.routes cimport Piece, Place, Route, Step, in_replica

cdef double _IDLE_SECONDS, _BYTES_PER_SECOND

cdef class Transfer

cdef class Chunk(Command):
    cdef Transfer whole
    cdef Route route
    cdef Step step
    cdef Record log
    cdef Py_ssize_t position, index
    cdef bint leads

    cdef init_chunk(self, OpenDevice opened, label, list spans, tuple accesses, list arrays)
    cdef run(self, Route route)
    @cython.locals(last=bint)
    cdef bint comes_back(self) except -1
    cdef bint go_on(self) except -1
    @cython.locals(whole=Chunk, replica=Replica)
    cdef check_devices(self)
    cdef join(self, FairQueue fair_queue)
    @cython.locals(route=Route, step=Step)
    cdef Step take_step(self)
    @cython.locals(step=Step, compute=FairQueue, own=FairQueue, lone=bint, idle=bint)
    cdef queue_step(self)
    cdef bint hurries(self) except -1

cdef class Transfer(Chunk):
    cdef list pieces, chunks
    cdef long long grain

    cdef init_transfer(self, OpenDevice opened, label, list spans, tuple accesses, list arrays)
    @cython.locals(memory=DeviceMemory)
    cdef Place place(self, Replica replica, long long start)
    cdef begin(self, list pieces, nbytes)
    @cython.locals(piece=Piece, route=Route)
    cdef bint go_with_batch(self) except -1
    cdef bint comes_back(self) except -1
    cdef bint go_on(self) except -1
    @cython.locals(pieces=list, started=cython.longlong, piece=Piece, route=Route)
    cdef long long feed(self, Direction turn) except -1
    @cython.locals(last=Chunk)
    cdef finish(self, Chunk chunk)
    @cython.locals(chunk=Chunk)
    cdef _spawn(self, Route route)
    cdef _wait(self, Route route, Direction turn)

@cython.locals(waiting=FairQueue, progress=bint, flow=Flow, job=Transfer, started=cython.longlong, stays=bint)
cpdef bint serve(OpenDevice opened, Direction direction) except -1

cimport cython

@cython.final
cdef class Block:
    cdef public object allocation, texture
    cdef public long long start, size
    cdef public unsigned long long buffer, offset
    cdef Block before, after
    cdef tuple key

@cython.final
cdef class Pool:
    cdef public long long alignment, chunk_bytes, used, reserved
    cdef list free
    cdef long long serial, _idle

    cpdef long long round(self, long long nbytes)
    @cython.locals(size=cython.longlong, position=Py_ssize_t, block=Block, rest=Block)
    cpdef Block take(self, nbytes)
    @cython.locals(before=Block, after=Block)
    cpdef give(self, Block block)
    cdef _list(self, Block block)
    cdef _unlist(self, Block block)
    @cython.locals(block=Block)
    cdef _delete(self, Py_ssize_t position)
    cdef _merge(self, Block block, Block after)

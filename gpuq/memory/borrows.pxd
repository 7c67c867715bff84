cimport cython
from gpuq.memory.freezer cimport Freezer, Frozen

cdef object _locate, _last_native

cdef bint _is_native(dtype) except -1

cdef class Bounds:
    cdef public long long lo, hi

cdef class ArrayBorrow(Bounds):
    cdef public object array, view, label, owner, address
    cdef public Frozen frozen
    cdef public Py_ssize_t nbytes
    cdef public bint writes, writable, plain, held, covered

cdef class Zone(Bounds):
    cdef public object readers, writers
    cdef public Py_ssize_t count

    cdef add(self, ArrayBorrow borrow)
    cdef remove(self, ArrayBorrow borrow)
    cdef Zone merge(self, Zone other)
    cdef refuse(self, ArrayBorrow borrow)

cdef _refuse(ArrayBorrow borrow, ArrayBorrow other)

@cython.final
cdef class Borrows:
    cdef public list zones
    cdef Freezer freezer

    cpdef check(self, ArrayBorrow borrow)
    @cython.locals(first=Py_ssize_t, last=Py_ssize_t, zone=Zone)
    cpdef hold(self, ArrayBorrow borrow)
    @cython.locals(position=Py_ssize_t, zone=Zone)
    cpdef release(self, ArrayBorrow borrow)
    @cython.locals(low=Py_ssize_t, high=Py_ssize_t, middle=Py_ssize_t, bounds=Bounds)
    cdef Py_ssize_t _position(self, long long address) except -1
    cdef Zone _zone(self, Py_ssize_t position)
    @cython.locals(bounds=Bounds)
    cdef Py_ssize_t _search(self, ArrayBorrow borrow, Py_ssize_t position) except -1
